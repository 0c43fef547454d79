//! A tenant's name, which comes from a record and so may be any bytes.

use std::borrow::Cow;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

/// A name that is safe to keep and to show. Records that have no tenant share the empty one.
pub(crate) type Tenant = Arc<str>;

const MAX_NAME_BYTES: usize = 128;
/// How much of any other name is kept, beside its hash.
const KEPT_BYTES: usize = 32;

/// Short, plain text stays as it is. Anything else becomes its beginning and a hash, which is then such text.
pub(crate) fn tenant_name(bytes: &[u8]) -> Cow<'_, str> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_BYTES);
    if let Some(text) = text.filter(|text| !text.contains(char::is_control)) {
        return text.into();
    }
    let legible = |&byte: &u8| if byte.is_ascii_graphic() { char::from(byte) } else { '?' };
    let beginning: String = bytes.iter().take(KEPT_BYTES).map(legible).collect();
    format!("{beginning}~{:016x}", xxh3_64(bytes)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn huge_and_binary_names_become_short_text_and_stay_apart() {
        let (huge, other) = (vec![b'a'; 1 << 20], vec![b'a'; 1 << 21]);
        let names = [&huge[..], &other, b"\xff\0", b"\xfe\0", b"\x1b[2J"].map(tenant_name);
        for (index, name) in names.iter().enumerate() {
            assert!(
                name.len() <= MAX_NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic()),
                "{name}"
            );
            assert_eq!(tenant_name(name.as_bytes()), *name);
            assert!(!names[..index].contains(name));
        }
        assert_eq!(tenant_name("Zürich AG".as_bytes()), "Zürich AG");
    }
}
