//! The earlier names of public items, kept so that code which uses them still compiles.

use crate::batch::{Batch, BatchError, BatchHeader, Producer, Record};

impl BatchHeader {
    #[deprecated(note = "renamed to `is_compacted`")]
    pub fn is_thinned(&self) -> bool {
        self.is_compacted()
    }
}

impl Batch<'_> {
    #[deprecated(note = "renamed to `compact`")]
    pub fn thin(
        &self,
        producer: Option<Producer>,
        keeps: impl FnMut(&Record) -> bool,
    ) -> Result<Option<Vec<u8>>, BatchError> {
        self.compact(producer, keeps)
    }
}
