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
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut written: usize) {
        self.size -= written;
        while let Some(buffer) = self.buffers.front_mut() {
            if written < buffer.len() {
                return buffer.advance(written);
            }
            written -= buffer.len();
            self.buffers.pop_front();
        }
    }
}
