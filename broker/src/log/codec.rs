//! The compression codecs of record batches.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use crate::limits::DECOMPRESSED_BYTES;

/// Java's snappy library puts this, two version numbers and then sized blocks where others put one block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    /// In the order of their ids.
    pub(crate) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    pub(crate) fn decompress(self, data: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::None => return Ok(data.into()),
            Self::Gzip => read_bounded(flate2::read::MultiGzDecoder::new(data)),
            Self::Snappy => unsnap(data),
            Self::Lz4 => read_bounded(lz4_flex::frame::FrameDecoder::new(data)),
            Self::Zstd => read_bounded(zstd::Decoder::with_buffer(data)?),
        }
        .map(Cow::Owned)
    }

    pub(crate) fn compress(self, data: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(data.to_vec()),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(data)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(data)?),
            Self::Lz4 => {
                let blocks =
                    lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(blocks, Vec::new());
                encoder.write_all(data)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(data, 0),
        }
    }
}

fn read_bounded(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    decoder.take(DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut plain)?;
    check_size(plain.len())?;
    Ok(plain)
}

fn unsnap(data: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    let mut add_block = |block| {
        let start = plain.len();
        let end = start.saturating_add(snap::raw::decompress_len(block)?);
        check_size(end)?;
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
        io::Result::Ok(())
    };
    if let Some(framed) = data.strip_prefix(XERIAL_MAGIC) {
        let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
        let mut blocks = framed.get(8..).ok_or_else(cut_short)?;
        while !blocks.is_empty() {
            let (size, rest) = blocks.split_first_chunk().ok_or_else(cut_short)?;
            let (block, rest) =
                rest.split_at_checked(u32::from_be_bytes(*size) as usize).ok_or_else(cut_short)?;
            add_block(block)?;
            blocks = rest;
        }
    } else {
        add_block(data)?;
    }
    Ok(plain)
}

fn check_size(size: usize) -> io::Result<()> {
    if size > DECOMPRESSED_BYTES {
        let message = format!("it holds more than {DECOMPRESSED_BYTES} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(())
}
