//! The decisions that Kafka bases on Java's string hash.

fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| {
        hash.wrapping_mul(31).wrapping_add(i32::from(unit))
    })
}

/// The partition of `__consumer_offsets` whose leader coordinates the group.
pub fn partition_for(group_id: &str, partition_count: usize) -> i32 {
    let count = i32::try_from(partition_count).unwrap_or(i32::MAX).max(1);
    java_hash(group_id).checked_abs().unwrap_or(0) % count
}

/// Where `key` falls in a small Java `HashMap`, whose order is how Kafka breaks a tied vote.
pub(crate) fn java_bucket(key: &str) -> u32 {
    const BUCKETS: u32 = 16;
    let hash = java_hash(key).cast_unsigned();
    (hash ^ (hash >> 16)) % BUCKETS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_land_on_the_partitions_that_kafka_chooses() {
        assert_eq!(partition_for("", 50), 0);
        assert_eq!(partition_for("hello", 50), 99_162_322 % 50);
        assert_eq!(partition_for("Hello World", 50), 862_545_276 % 50);
        assert_eq!(partition_for("\u{1f600}", 50), (0xd83d * 31 + 0xde00) % 50);
        // The one hash that has no absolute value.
        assert_eq!(java_hash("polygenelubricants"), i32::MIN);
        assert_eq!(partition_for("polygenelubricants", 50), 0);
    }
}
