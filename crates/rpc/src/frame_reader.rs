//! Cuts a stream into length-prefixed messages.
//!
//! Each message gets an allocation of its own, so that keeping one pins no other. A
//! large one is read straight into that allocation.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use highwater_host::Stream;
use tokio::io::AsyncReadExt;

/// Messages that fit here are read several at a time.
pub(crate) const BUFFER_BYTES: usize = 16 << 10;

const PREFIX_BYTES: usize = size_of::<i32>();

/// What the first bytes of a message say about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Preview {
    pub size: usize,
    /// A request's API key.
    pub key: i16,
}

#[derive(Default)]
pub(crate) struct FrameReader {
    buffer: BytesMut,
    /// The message that is being received.
    message: Option<Vec<u8>>,
}

impl FrameReader {
    /// Waits for the start of the next message. `None` is the end of the stream.
    pub fn poll_preview(
        &mut self,
        stream: &mut dyn Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Preview>>> {
        loop {
            let mut start = &self.buffer[..];
            if let Ok(size) = start.try_get_i32() {
                let Some(size) = usize::try_from(size)
                    .ok()
                    .filter(|&size| size >= size_of::<i32>())
                else {
                    let cause = format!("a message cannot have {size} bytes");
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, cause)));
                };
                if let Ok(key) = start.try_get_i16() {
                    return Poll::Ready(Ok(Some(Preview { size, key })));
                }
            }
            self.buffer.reserve(BUFFER_BYTES - self.buffer.len());
            if ready!(poll_read(stream, context, &mut self.buffer))? == 0 {
                return Poll::Ready(Ok(None));
            }
        }
    }

    /// Waits for the rest of the previewed message, whose size the caller has accepted.
    pub fn poll_message(
        &mut self,
        stream: &mut dyn Stream,
        context: &mut Context<'_>,
        size: usize,
    ) -> Poll<io::Result<BytesMut>> {
        ready!(self.poll_fill(stream, context, size))?;
        Poll::Ready(Ok(self.take_message()))
    }

    /// Takes the message, once it is whole. With no other owner, no conversion copies it.
    pub fn take_message(&mut self) -> BytesMut {
        Bytes::from(self.message.take().unwrap_or_default()).into()
    }

    /// Waits for the first `length` bytes of the previewed message, and allocates no more.
    pub fn poll_fill(
        &mut self,
        stream: &mut dyn Stream,
        context: &mut Context<'_>,
        length: usize,
    ) -> Poll<io::Result<()>> {
        let message = self.message.get_or_insert_with(|| {
            self.buffer.advance(PREFIX_BYTES);
            Vec::new()
        });
        message.reserve_exact(length - message.len());
        let buffered = self.buffer.len().min(length - message.len());
        message.put_slice(&self.buffer[..buffered]);
        self.buffer.advance(buffered);
        while message.len() < length {
            let missing = length - message.len();
            if ready!(poll_read(stream, context, &mut message.limit(missing)))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Resolves when the stream ends, if that comes before the buffer is full. What is read
    /// on the way is kept.
    pub fn poll_end(&mut self, stream: &mut dyn Stream, context: &mut Context<'_>) -> Poll<()> {
        while self.buffer.len() < BUFFER_BYTES {
            let room = BUFFER_BYTES - self.buffer.len();
            self.buffer.reserve(room);
            let read = ready!(poll_read(
                stream,
                context,
                &mut (&mut self.buffer).limit(room)
            ));
            if matches!(read, Ok(0) | Err(_)) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// How much of the previewed message has been received.
    pub fn received(&self) -> usize {
        self.message.as_ref().map_or(0, Vec::len)
    }
}

fn poll_read(
    mut stream: &mut dyn Stream,
    context: &mut Context<'_>,
    into: &mut impl BufMut,
) -> Poll<io::Result<usize>> {
    pin!((&mut stream).read_buf(into)).poll(context)
}
