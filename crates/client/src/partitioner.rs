//! Which partition a key belongs to. It must agree with the Java client, or one key's records lose their order.

/// The partition of `key` in a topic with `partitions` of them.
pub fn partition_for_key(key: &[u8], partitions: i32) -> i32 {
    assert!(partitions > 0, "a topic has partitions");
    (murmur2(key) & i32::MAX) % partitions
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(data: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = data.as_chunks();
    let mut hash = words.iter().fold(SEED ^ data.len() as u32, |hash, word| {
        let word = mix(u32::from_le_bytes(*word));
        mix(hash) ^ mix(word ^ (word >> 24))
    });
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    (hash ^ (hash >> 15)) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        for (key, hash) in [
            ("21", -973932308),
            ("abc", 479470107),
            ("foobar", -790332482),
            ("a-little-bit-long-string", -985981536),
            ("a-little-bit-longer-string", -1486304829),
            ("lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58897971),
        ] {
            assert_eq!(murmur2(key.as_bytes()), hash, "{key}");
        }
    }

    #[test]
    fn a_negative_hash_loses_its_sign_bit_rather_than_its_sign() {
        assert_eq!(partition_for_key(b"21", 1000), 340);
    }
}
