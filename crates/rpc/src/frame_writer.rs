//! Queues frames and writes as many as it can in one system call.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use highwater_host::Stream;
use highwater_protocol::Frame;

const SLICES_PER_WRITE: usize = 64;

#[derive(Default)]
pub(crate) struct FrameWriter {
    buffers: VecDeque<Bytes>,
    size: usize,
    /// Whether the stream may be holding back bytes that it has taken, as TLS does.
    needs_flush: bool,
}

impl FrameWriter {
    pub fn push(&mut self, frame: Frame) {
        self.size += frame.size();
        frame.drain_into(&mut self.buffers);
    }

    /// The bytes not yet written.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Writes all that is queued, and flushes the stream. On TCP that is no system call.
    pub fn poll_flush(
        &mut self,
        stream: &mut dyn Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.size > 0 {
            let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
            for (slice, buffer) in slices.iter_mut().zip(&self.buffers) {
                *slice = IoSlice::new(buffer);
            }
            let slices = &slices[..self.buffers.len().min(SLICES_PER_WRITE)];
            match ready!(Pin::new(&mut *stream).poll_write_vectored(context, slices))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.advance(written),
            }
        }
        if self.needs_flush {
            ready!(Pin::new(stream).poll_flush(context))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut written: usize) {
        self.size -= written;
        self.needs_flush = true;
        while let Some(buffer) = self.buffers.front_mut() {
            if written < buffer.len() {
                return buffer.advance(written);
            }
            written -= buffer.len();
            self.buffers.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use highwater_protocol::{Header, Hello};
    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::*;

    /// Like TLS, it sends nothing until it is flushed.
    #[derive(Default)]
    struct Buffered {
        bytes_per_write: usize,
        is_congested: bool,
        held: Vec<u8>,
        sent: Vec<u8>,
        writes: usize,
        flushes: usize,
    }

    impl AsyncRead for Buffered {
        fn poll_read(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            Poll::Pending
        }
    }

    impl AsyncWrite for Buffered {
        fn poll_write(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.poll_write_vectored(context, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let stream = self.get_mut();
            let (before, offered) = (stream.held.len(), slices.iter().flat_map(|slice| &**slice));
            stream.held.extend(offered.take(stream.bytes_per_write));
            stream.writes += 1;
            Poll::Ready(Ok(stream.held.len() - before))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            let stream = self.get_mut();
            if stream.is_congested {
                return Poll::Pending;
            }
            stream.sent.append(&mut stream.held);
            stream.flushes += 1;
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.poll_flush(context)
        }
    }

    fn taking(bytes_per_write: usize) -> Buffered {
        Buffered {
            bytes_per_write,
            ..Buffered::default()
        }
    }

    /// A writer with `count` different frames, and their bytes.
    fn queued(count: usize) -> (FrameWriter, Vec<u8>) {
        let (mut writer, mut buffers) = (FrameWriter::default(), Vec::new());
        let frame = |id| Header::of_call::<Hello>(id).encode_call(&Hello::default());
        for id in 0..count as i32 {
            writer.push(frame(id).unwrap());
            frame(id).unwrap().drain_into(&mut buffers);
        }
        (writer, buffers.concat())
    }

    fn flush(writer: &mut FrameWriter, stream: &mut Buffered) -> Poll<Result<(), io::ErrorKind>> {
        let flushed = writer.poll_flush(stream, &mut Context::from_waker(Waker::noop()));
        flushed.map_err(|error| error.kind())
    }

    #[test]
    fn frames_leave_whole_and_in_order_however_little_each_write_takes() {
        for bytes_per_write in 1..50 {
            let ((mut writer, bytes), mut stream) = (queued(100), taking(bytes_per_write));
            assert_eq!(writer.size(), bytes.len());
            assert_eq!(flush(&mut writer, &mut stream), Poll::Ready(Ok(())));
            assert_eq!((stream.sent, writer.size()), (bytes, 0));
        }
    }

    #[test]
    fn many_frames_share_one_write_and_one_flush_and_an_idle_writer_makes_neither() {
        let ((mut writer, _), mut stream) = (queued(SLICES_PER_WRITE), taking(usize::MAX));
        for _ in 0..2 {
            assert_eq!(flush(&mut writer, &mut stream), Poll::Ready(Ok(())));
            assert_eq!((stream.writes, stream.flushes), (1, 1));
        }
    }

    #[test]
    fn the_writer_is_not_done_while_the_stream_holds_bytes_back() {
        let ((mut writer, bytes), mut stream) = (queued(1), taking(usize::MAX));
        stream.is_congested = true;
        assert_eq!(flush(&mut writer, &mut stream), Poll::Pending);

        stream.is_congested = false;
        assert_eq!(flush(&mut writer, &mut stream), Poll::Ready(Ok(())));
        assert_eq!(stream.sent, bytes);
    }

    #[test]
    fn a_stream_that_takes_nothing_is_an_error() {
        let flushed = flush(&mut queued(1).0, &mut taking(0));
        assert_eq!(flushed, Poll::Ready(Err(io::ErrorKind::WriteZero)));
    }
}
