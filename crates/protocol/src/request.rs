//! Request headers, and the coding of whole requests and responses around them.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::call::{CALL_VERSION, FIRST_CALL_KEY};
use crate::messages::{ApiKey, ResponseHeader};
use crate::newer::Newer;
use crate::primitives::Style;
use crate::wire::WireError;
use crate::{Call, Frame, Identity, KafkaRequest, Levels, Refusal, guard};

const CLIENT_ID: &str = "highwater";
const CLASSIC: Style = Style { flexible: false };

/// A message that answers one of Kafka's requests.
pub trait KafkaResponse: Encodable + HeaderVersion + 'static {}

impl<M: Encodable + HeaderVersion + 'static> KafkaResponse for M {}

/// What ties a response to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

/// A received request whose body is not yet decoded.
#[derive(Debug)]
pub struct Request {
    pub header: Header,
    pub client_id: String,
    pub(crate) body: BytesMut,
}

impl Request {
    /// Reads the header of a message that has lost its length prefix.
    pub fn parse(mut message: BytesMut) -> Result<Self, WireError> {
        let header = Header {
            key: message.try_get_i16()?,
            version: message.try_get_i16()?,
            correlation_id: message.try_get_i32()?,
        };
        let client_id = CLASSIC.get_string(&mut message)?.unwrap_or_default();
        header.style().skip_tags(&mut message)?;
        Ok(Self {
            header,
            client_id,
            body: message,
        })
    }

    /// The size of the body in bytes.
    pub fn size(&self) -> usize {
        self.body.len()
    }

    /// Decodes a Kafka request. Its strings pin the whole message, so copy any that you keep.
    pub fn decode<R: KafkaRequest>(self) -> Result<R, WireError> {
        let fields_max = guard::REQUEST_FIELDS_MAX;
        let (body, version) = match Newer::of(self.header.key, self.header.version) {
            Some(newer) => (newer.older_request(self.body)?, newer.older_version()),
            None => (self.body, self.header.version),
        };
        guard::decode(&mut body.freeze(), version, fields_max)
    }

    /// Decodes a call between nodes.
    pub fn decode_call<C: Call>(self) -> Result<C, WireError> {
        if self.header.version != CALL_VERSION {
            let version = self.header.version;
            return Err(WireError(format!(
                "call version {version} is not supported"
            )));
        }
        from_postcard(&self.body)
    }
}

impl Header {
    pub fn of_call<C: Call>(correlation_id: i32) -> Self {
        Self {
            key: C::KEY,
            version: CALL_VERSION,
            correlation_id,
        }
    }

    pub fn api(&self) -> Option<ApiKey> {
        ApiKey::try_from(self.key).ok()
    }

    /// Whether `key` is that of a call between nodes.
    pub fn is_call_key(key: i16) -> bool {
        key >= FIRST_CALL_KEY
    }

    pub(crate) fn style(&self) -> Style {
        let header_version = self
            .api()
            .map(|api| api.request_header_version(self.version));
        Style {
            flexible: header_version >= Some(2),
        }
    }

    fn begin_request(&self) -> Frame {
        let mut frame = Frame::new();
        let fields = frame.fields();
        fields.put_i16(self.key);
        fields.put_i16(self.version);
        fields.put_i32(self.correlation_id);
        CLASSIC.put_string(fields, CLIENT_ID);
        self.style().put_tag_count(fields, 0);
        frame
    }

    pub(crate) fn begin_response(&self, style: Style) -> Frame {
        let mut frame = Frame::new();
        frame.fields().put_i32(self.correlation_id);
        style.put_tag_count(frame.fields(), 0);
        frame
    }

    pub fn encode_request<R: KafkaRequest>(&self, request: &R) -> Result<Frame, WireError> {
        self.append(self.begin_request(), request)
    }

    pub fn encode_response<M>(&self, response: &M) -> Result<Frame, WireError>
    where
        M: Encodable + HeaderVersion,
    {
        let flexible = M::header_version(self.version) >= 1;
        let mut frame = self.begin_response(Style { flexible });
        let Some(newer) = Newer::of(self.key, self.version) else {
            return self.append(frame, response);
        };
        let mut older = BytesMut::new();
        let encoded = response.encode(&mut older, newer.older_version());
        encoded.map_err(WireError::new)?;
        frame.fields().put_slice(&newer.newer_response(older)?);
        Ok(frame)
    }

    fn append(&self, mut frame: Frame, body: &impl Encodable) -> Result<Frame, WireError> {
        let encoded = body.encode(frame.fields(), self.version);
        encoded.map(|()| frame).map_err(WireError::new)
    }

    pub fn decode_response<R: KafkaRequest>(
        &self,
        mut message: Bytes,
    ) -> Result<R::Response, WireError> {
        let fields_max = message.len();
        let header_version = R::Response::header_version(self.version);
        let header: ResponseHeader = guard::decode(&mut message, header_version, fields_max)?;
        self.check_correlation(header.correlation_id)?;
        guard::decode(&mut message, self.version, fields_max)
    }

    pub fn encode_call<C: Call>(&self, call: &C) -> Result<Frame, WireError> {
        append_postcard(self.begin_request(), call)
    }

    pub fn encode_reply<C: Call>(&self, reply: &C::Reply) -> Result<Frame, WireError> {
        append_postcard(self.begin_response(CLASSIC), reply)
    }

    pub fn decode_reply<C: Call>(&self, mut message: Bytes) -> Result<C::Reply, WireError> {
        self.check_correlation(message.try_get_i32()?)?;
        from_postcard(&message)
    }

    /// Refuses a call of any type, for a caller that is not authorized to make it.
    ///
    /// Most replies have no room for an error. So this takes the reply's place, and is told from
    /// it by the inverted correlation id. Only a node with an authorizer ever sends one.
    pub fn encode_refusal(&self, refusal: &Refusal) -> Result<Frame, WireError> {
        let inverted = Self {
            correlation_id: !self.correlation_id,
            ..*self
        };
        append_postcard(inverted.begin_response(CLASSIC), refusal)
    }

    /// Passes the answer to a call on, unless it is from [`Self::encode_refusal`].
    pub fn unless_refused(&self, message: Bytes) -> Result<Bytes, Refusal> {
        let body = message.strip_prefix(&(!self.correlation_id).to_be_bytes());
        let refusal = body.and_then(|body| from_postcard(body).ok());
        refusal.map_or(Ok(message), Err)
    }

    /// Answers [`crate::Hello`].
    pub fn encode_greeting(&self, identity: Identity, levels: Levels) -> Result<Frame, WireError> {
        append_postcard(self.begin_response(CLASSIC), &(identity, levels))
    }

    pub fn decode_greeting(&self, mut message: Bytes) -> Result<(Identity, Levels), WireError> {
        self.check_correlation(message.try_get_i32()?)?;
        match postcard::take_from_bytes(&message).map_err(WireError::new)? {
            (identity, []) => Ok((identity, Levels::default())),
            (identity, rest) => Ok((identity, from_postcard(rest)?)),
        }
    }

    fn check_correlation(&self, found: i32) -> Result<(), WireError> {
        if found == self.correlation_id {
            return Ok(());
        }
        let expected = self.correlation_id;
        Err(WireError(format!(
            "got the response to request {found}, not {expected}"
        )))
    }
}

fn append_postcard(mut frame: Frame, body: &impl Serialize) -> Result<Frame, WireError> {
    frame.splice(postcard::to_stdvec(body).map_err(WireError::new)?.into());
    Ok(frame)
}

fn from_postcard<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    postcard::from_bytes(bytes).map_err(WireError::new)
}
