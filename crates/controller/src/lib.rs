//! Highwater's controller: the metadata quorum and its decisions.
