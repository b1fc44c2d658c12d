//! Digests, password hashes, UUIDs and RSA.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use super::encoding::{from_base64, to_base64, utf8};
use super::{Args, Function, FunctionError, FunctionResult, Param, file_access, rsa};
use crate::value::Type;

const DEFAULT_COST: u32 = 10;
const MAX_PASSWORD_BYTES: usize = 72;
/// Each one more doubles the time, and nothing can interrupt it.
const MAX_COST: u32 = 16;

pub fn functions() -> Vec<Function> {
    let digests = [
        digest::<Md5>("md5", hex),
        digest::<Sha1>("sha1", hex),
        digest::<Sha256>("sha256", hex),
        digest::<Sha512>("sha512", hex),
        digest::<Sha256>("base64sha256", to_base64),
        digest::<Sha512>("base64sha512", to_base64),
    ];
    let others = [
        Function::new("uuid", [], Type::String, |args| {
            Ok(if args.environment.applying {
                Uuid::new_v4().to_string().into()
            } else {
                args.unknown()
            })
        }),
        Function::new("uuidv5", ["namespace", "name"].map(Param::string), Type::String, uuid_v5),
        Function::new("bcrypt", [Param::string("str")], Type::String, hash_password)
            .variadic(Param::new("cost", Type::Number)),
        Function::new(
            "rsadecrypt",
            ["ciphertext", "privatekey"].map(Param::string),
            Type::String,
            |args| utf8(rsa::decrypt(&from_base64(args.text(0)?)?, args.text(1)?)?),
        ),
    ];
    digests.into_iter().flatten().chain(others).collect()
}

/// The function `name` on text, and its twin on a file.
fn digest<D: Digest>(name: &str, spell: fn(&[u8]) -> String) -> [Function; 2] {
    [
        Function::new(name, [Param::string("str")], Type::String, move |args| {
            Ok(spell(&D::digest(args.text(0)?)).into())
        }),
        Function::new(&format!("file{name}"), [Param::string("path")], Type::String, move |args| {
            Ok(spell(&D::digest(file_access::read(args, 0)?)).into())
        }),
    ]
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn uuid_v5(args: &Args<'_>) -> FunctionResult {
    let namespace = match args.text(0)? {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => Uuid::try_parse(&other.to_ascii_lowercase())
            .map_err(|_| FunctionError::at(0, "it must be dns, url, oid, x500 or a UUID"))?,
    };
    Ok(Uuid::new_v5(&namespace, args.text(1)?.as_bytes()).to_string().into())
}

fn hash_password(args: &Args<'_>) -> FunctionResult {
    if !args.environment.applying {
        return Ok(args.unknown());
    }
    let cost = match args.values.len() {
        1 => DEFAULT_COST,
        2 => match args.number(1)?.to_i64() {
            Some(..4) => DEFAULT_COST,
            Some(cost @ ..=31) => cost as u32,
            _ => return Err(FunctionError::at(1, "it must be a whole number up to 31")),
        },
        _ => return Err(FunctionError::at(2, "only one cost can be given")),
    };
    let password = args.text(0)?;
    if password.len() > MAX_PASSWORD_BYTES {
        return Err(FunctionError::at(0, format!("it is longer than {MAX_PASSWORD_BYTES} bytes")));
    }
    if cost > MAX_COST {
        return Err(FunctionError::limit(format!("the cost is beyond the limit of {MAX_COST}")));
    }
    if args.environment.skips_hashing {
        return Ok(format!("$2a${cost:02}${}", ".".repeat(53)).into());
    }
    let hash = bcrypt::hash_with_result(password, cost).map_err(FunctionError::new)?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::functions::Environment;
    use crate::value::Value;

    fn applied(name: &str, arguments: Vec<Value>) -> FunctionResult<String> {
        let environment = Environment { applying: true, ..Environment::default() };
        let result = environment.function(name).unwrap().call(arguments, &environment)?;
        Ok(result.as_str().unwrap().to_owned())
    }

    #[test]
    fn an_apply_gives_fresh_uuids_and_hashes_that_verify() {
        assert_ne!(applied("uuid", vec![]).unwrap(), applied("uuid", vec![]).unwrap());
        let hash = applied("bcrypt", vec!["secret".into(), 4_i64.into()]).unwrap();
        assert!(hash.starts_with("$2a$04$") && bcrypt::verify("secret", &hash).unwrap());
        assert!(applied("bcrypt", vec!["secret".into(), 32_i64.into()]).is_err());
        assert!(applied("bcrypt", vec!["x".repeat(73).into(), 4_i64.into()]).is_err());
    }
}
