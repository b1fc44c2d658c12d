//! Gzip with the very bytes that OpenTofu writes.
//!
//! The format leaves a compressor many choices, and zlib and its ports make other ones than Go's
//! default level. Compressed text ends up in attributes such as `user_data`, where other bytes
//! would replace a server.

mod blocks;
mod huffman;
mod matches;

use std::io::Read;

use flate2::Crc;
use flate2::read::MultiGzDecoder;

use super::{FunctionError, FunctionResult};

/// Deflate, no name, no time, and an unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const MAX_EXPANDED_MIB: u64 = 256;

pub fn compress(data: &[u8]) -> Vec<u8> {
    let mut writer = blocks::Writer::default();
    for block in matches::blocks(data) {
        writer.block(&block);
    }
    // OpenTofu flushes and then closes, and each adds an empty block.
    writer.stored(&[], false);
    writer.stored(&[], true);
    let mut crc = Crc::new();
    crc.update(data);
    [&HEADER[..], &writer.bytes, &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}

pub fn expand(compressed: &[u8]) -> FunctionResult<Vec<u8>> {
    expand_within(compressed, MAX_EXPANDED_MIB)
}

fn expand_within(compressed: &[u8], most_mib: u64) -> FunctionResult<Vec<u8>> {
    let limit = most_mib << 20;
    let mut data = Vec::new();
    let size = MultiGzDecoder::new(compressed).take(limit + 1).read_to_end(&mut data);
    let size = size.map_err(|cause| FunctionError::at(0, format!("this is not gzip: {cause}")))?;
    if size as u64 > limit {
        return Err(FunctionError::limit(format!("it expands beyond the limit of {most_mib} MiB")));
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_of_any_size_and_variety_expands_to_itself() {
        let mut seed = 1_u32;
        for size in [0, 1, 3, 4, 5, 258, 263, 20_000, 70_000] {
            for variety in [1, 2, 16, 256] {
                let next = |_| {
                    seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    ((seed >> 24) % variety) as u8
                };
                let data = Vec::from_iter((0..size).map(next));
                assert!(expand(&compress(&data)).unwrap() == data, "{size} of {variety}");
            }
        }
    }

    #[test]
    fn data_that_expands_too_far_is_refused_by_name() {
        let kib = compress(&[0; 1024]);
        assert_eq!(expand_within(&kib.repeat(1024), 1).unwrap().len(), 1 << 20);
        let refusal = expand_within(&kib.repeat(1025), 1).map(drop).unwrap_err();
        assert!(refusal.is_limit && refusal.message.contains("limit of 1 MiB"), "{refusal:?}");
    }
}
