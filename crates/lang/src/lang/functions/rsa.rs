//! RSA decryption with PKCS #1 v1.5 padding, for keys in PKCS #1, PKCS #8 or OpenSSH form.

use openssl::bn::BigNum;
use openssl::pkey::{PKey, Private};
use openssl::rsa::{Padding, Rsa, RsaPrivateKeyBuilder};

use super::encoding::from_base64;
use super::{FunctionError, FunctionResult};

const MIN_PADDING_BYTES: usize = 8;

pub fn decrypt(ciphertext: &[u8], key: &str) -> FunctionResult<Vec<u8>> {
    let key = private_key(key).ok_or_else(|| {
        FunctionError::at(1, "it must be an RSA private key in PEM form, without a passphrase")
    })?;
    // Left to OpenSSL, a wrong padding would give made-up text instead of an error.
    let mut padded = vec![0; key.size() as usize];
    let fits = ciphertext.len() <= padded.len();
    let decrypted = fits && key.private_decrypt(ciphertext, &mut padded, Padding::NONE).is_ok();
    let message = unpadded(&padded).filter(|_| decrypted);
    message.map(Vec::from).ok_or_else(|| FunctionError::new("the key does not decrypt this text"))
}

fn unpadded(padded: &[u8]) -> Option<&[u8]> {
    let rest = padded.strip_prefix(&[0, 2])?;
    let padding = rest.iter().position(|byte| *byte == 0)?;
    rest.get(padding + 1..).filter(|_| padding >= MIN_PADDING_BYTES)
}

fn private_key(pem: &str) -> Option<Rsa<Private>> {
    match pem.split_once("-----BEGIN OPENSSH PRIVATE KEY-----") {
        Some((_, rest)) => openssh_key(&from_base64(rest.split_once("-----END")?.0).ok()?),
        // Without the callback, OpenSSL would ask the terminal for a passphrase.
        None => PKey::private_key_from_pem_callback(pem.as_bytes(), |_| Ok(0)).ok()?.rsa().ok(),
    }
}

/// The layout is in OpenSSH's PROTOCOL.key.
fn openssh_key(bytes: &[u8]) -> Option<Rsa<Private>> {
    let ([cipher, _kdf, _options], rest) = strings(bytes.strip_prefix(b"openssh-key-v1\0")?)?;
    let ([_public, private], _) = strings(rest.strip_prefix(&1_u32.to_be_bytes())?)?;
    let ([algorithm, modulus, public_exponent, private_exponent], _) = strings(private.get(8..)?)?;
    if cipher != b"none" || algorithm != b"ssh-rsa" {
        return None;
    }
    let [n, e, d] = [modulus, public_exponent, private_exponent].map(BigNum::from_slice);
    Some(RsaPrivateKeyBuilder::new(n.ok()?, e.ok()?, d.ok()?).ok()?.build())
}

/// Strings that each follow their length, and what comes after them.
fn strings<const N: usize>(mut bytes: &[u8]) -> Option<([&[u8]; N], &[u8])> {
    let mut found = [bytes; N];
    for string in &mut found {
        let (length, rest) = bytes.split_first_chunk()?;
        (*string, bytes) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    }
    Some((found, bytes))
}

#[cfg(test)]
mod tests {
    use openssl::symm::Cipher;

    use super::*;
    use crate::lang::functions::encoding::to_base64;

    fn openssh(key: &Rsa<Private>) -> Vec<u8> {
        let join = |strings: &[&[u8]]| -> Vec<u8> {
            let sized = |string: &&[u8]| [&(string.len() as u32).to_be_bytes(), *string].concat();
            strings.iter().flat_map(sized).collect()
        };
        let numbers = join(&[b"ssh-rsa", &key.n().to_vec(), &key.e().to_vec(), &key.d().to_vec()]);
        let keys = join(&[b"", &[&[7; 8], &*numbers].concat()]);
        let header = join(&[b"none", b"none", b""]);
        let body = to_base64(&[&b"openssh-key-v1\0"[..], &header, &[0, 0, 0, 1], &keys].concat());
        let label = "OPENSSH PRIVATE KEY";
        format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n").into()
    }

    #[test]
    fn each_form_of_the_right_key_decrypts_and_other_keys_are_refused() {
        let [key, other] = [(); 2].map(|()| Rsa::generate(1024).unwrap());
        let mut ciphertext = [0; 128];
        key.public_encrypt(b"message", &mut ciphertext, Padding::PKCS1).unwrap();
        let table = [
            (key.private_key_to_pem().unwrap(), true),
            (PKey::from_rsa(key.clone()).unwrap().private_key_to_pem_pkcs8().unwrap(), true),
            (openssh(&key), true),
            (key.private_key_to_pem_passphrase(Cipher::aes_128_cbc(), b"word").unwrap(), false),
            (key.public_key_to_pem().unwrap(), false),
            (other.private_key_to_pem().unwrap(), false),
        ];
        for (pem, works) in table {
            let result = decrypt(&ciphertext, str::from_utf8(&pem).unwrap());
            assert_eq!(result.is_ok_and(|text| text == b"message"), works);
        }
    }
}
