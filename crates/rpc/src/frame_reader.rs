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

    pub fn is_buffer_full(&self) -> bool {
        self.buffer.len() >= BUFFER_BYTES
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

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&(message.len() as i32).to_be_bytes(), message].concat()
    }

    struct Incoming {
        reader: FrameReader,
        stream: DuplexStream,
    }

    impl Incoming {
        /// A stream that gives `bytes`, at most `piece` at a time, and then ends.
        fn of(bytes: Vec<u8>, piece: usize) -> Self {
            let (stream, mut peer) = duplex(piece);
            tokio::spawn(async move { peer.write_all(&bytes).await });
            let reader = FrameReader::default();
            Self { reader, stream }
        }

        async fn preview(&mut self) -> io::Result<Option<Preview>> {
            poll_fn(|context| self.reader.poll_preview(&mut self.stream, context)).await
        }

        async fn message(&mut self) -> io::Result<BytesMut> {
            let size = self.preview().await?.expect("a message begins").size;
            poll_fn(|context| self.reader.poll_message(&mut self.stream, context, size)).await
        }

        async fn end(&mut self) {
            poll_fn(|context| self.reader.poll_end(&mut self.stream, context)).await;
        }
    }

    #[tokio::test]
    async fn messages_come_out_whole_however_the_stream_is_cut() {
        let message = |size: usize| Vec::from_iter((0..size).map(|at| (at % 251 + size) as u8));
        let messages = [4, 100, BUFFER_BYTES - 4, 2 * BUFFER_BYTES + 1, 5].map(message);
        let bytes = messages.each_ref().map(|message| framed(message)).concat();
        for piece in [1, 3, 7, 4096, bytes.len()] {
            let mut incoming = Incoming::of(bytes.clone(), piece);
            for message in &messages {
                assert_eq!(incoming.message().await.unwrap(), message);
            }
            assert!(incoming.preview().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn a_size_that_no_message_can_have_is_an_error() {
        for size in [i32::MIN, -1, 0, 3] {
            let mut incoming = Incoming::of(size.to_be_bytes().into(), 4);
            let error = incoming.preview().await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }

    #[tokio::test]
    async fn a_stream_that_ends_inside_a_message_is_an_error() {
        let mut incoming = Incoming::of(framed(&[7; 100])[..103].into(), 64);
        let error = incoming.message().await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
    }

    #[tokio::test]
    async fn memory_is_taken_for_what_the_caller_accepts_and_not_for_what_the_peer_claims() {
        let bytes = [&i32::MAX.to_be_bytes()[..], &[0, 18], &[0; 200]].concat();
        let mut incoming = Incoming::of(bytes, 1024);
        let preview = incoming.preview().await.unwrap().unwrap();
        assert_eq!((preview.size, preview.key), (i32::MAX as usize, 18));

        let Incoming { reader, stream } = &mut incoming;
        let filled = poll_fn(|context| reader.poll_fill(stream, context, 100));
        filled.await.unwrap();
        assert_eq!(reader.received(), 100);
        assert_eq!(reader.take_message().capacity(), 100);
        assert!(reader.buffer.capacity() <= BUFFER_BYTES);
    }

    #[tokio::test]
    async fn what_is_read_on_the_way_to_the_end_is_kept() {
        let mut incoming = Incoming::of(framed(b"last words"), 3);
        incoming.end().await;
        assert_eq!(incoming.message().await.unwrap(), &b"last words"[..]);
    }

    #[tokio::test]
    async fn looking_for_the_end_reads_no_more_than_one_buffer() {
        let mut incoming = Incoming::of(vec![1; 2 * BUFFER_BYTES], 2 * BUFFER_BYTES);
        tokio::task::yield_now().await;
        assert!(incoming.end().now_or_never().is_none());
        assert_eq!(incoming.reader.buffer.len(), BUFFER_BYTES);
    }
}
