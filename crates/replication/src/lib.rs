//! Highwater's replication rules: the ISR, the high watermark and reconciliation.
