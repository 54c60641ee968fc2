//! Highwater's partition logs on disk.
