//! Text to and from Base64, gzip, other character sets and URL queries.

use base64::engine::general_purpose::{GeneralPurpose, PAD};
use base64::{Engine, alphabet};

use super::charset::Charset;
use super::{Args, Function, FunctionError, FunctionResult, Param, gzip};
use crate::value::{Type, Value};

/// As in Go, the unused bits of the last symbol may hold anything.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

pub fn functions() -> Vec<Function> {
    vec![
        on_text("base64encode", |text| Ok(to_base64(text.as_bytes()).into())),
        on_text("base64decode", |text| {
            // OpenTofu refuses such a result too, so `try` may hide that.
            utf8(from_base64(text)?).map_err(|error| error.limit_if(false))
        }),
        on_text("base64gzip", |text| Ok(to_base64(&gzip::compress(text.as_bytes())).into())),
        on_text("base64gunzip", |text| utf8(gzip::expand(&from_base64(text)?)?)),
        on_text("urlencode", |text| Ok(url_encode(text).into())),
        on_text("urldecode", |text| utf8(url_decode(text)?)),
        Function::new(
            "textencodebase64",
            [Param::string("string"), Param::string("encoding")],
            Type::String,
            |args| {
                let bytes = charset(args)?.encode(args.text(0)?);
                let bytes =
                    bytes.ok_or_else(|| misfit(args, "it has characters that are not in"))?;
                Ok(to_base64(&bytes).into())
            },
        ),
        Function::new(
            "textdecodebase64",
            [Param::string("source"), Param::string("encoding")],
            Type::String,
            |args| {
                let text = charset(args)?.decode(&from_base64(args.text(0)?)?);
                text.map(Value::from).ok_or_else(|| misfit(args, "its bytes are not text in"))
            },
        ),
    ]
}

pub fn to_base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// Reads a first argument. Line breaks in it are skipped.
pub fn from_base64(text: &str) -> FunctionResult<Vec<u8>> {
    BASE64
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|cause| FunctionError::at(0, format!("this is not Base64: {cause}")))
}

/// OpenTofu goes on with other bytes too, so `try` must not hide their refusal.
pub fn utf8(bytes: Vec<u8>) -> FunctionResult {
    String::from_utf8(bytes)
        .map(Value::from)
        .map_err(|_| FunctionError::limit("the result is not UTF-8, so no string can hold it"))
}

fn on_text(name: &str, body: fn(&str) -> FunctionResult) -> Function {
    Function::new(name, [Param::string("str")], Type::String, move |args| body(args.text(0)?))
}

fn charset(args: &Args<'_>) -> FunctionResult<Charset> {
    let name = args.text(1)?;
    if Charset::is_lacking(name) {
        return Err(FunctionError::limit("aplomb does not support EBCDIC and HZ-GB-2312"));
    }
    Charset::named(name).ok_or_else(|| {
        FunctionError::at(1, format!("{name:?} is not the IANA name of a supported character set"))
    })
}

fn misfit(args: &Args<'_>, what: &str) -> FunctionError {
    FunctionError::at(0, format!("{what} {}", args.text(1).unwrap_or_default()))
}

fn url_encode(text: &str) -> String {
    // Go's queries differ from HTML forms in these two characters.
    let form: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    form.replace('*', "%2A").replace("%7E", "~")
}

fn url_decode(text: &str) -> FunctionResult<Vec<u8>> {
    let mut bytes = text.bytes();
    let mut decoded = Vec::with_capacity(text.len());
    while let Some(byte) = bytes.next() {
        decoded.push(match byte {
            b'+' => b' ',
            b'%' => {
                let mut digit = || char::from(bytes.next()?).to_digit(16);
                let (high, low) = digit().zip(digit()).ok_or_else(|| {
                    FunctionError::at(0, "two hexadecimal digits must follow each `%`")
                })?;
                (high * 16 + low) as u8
            }
            other => other,
        });
    }
    Ok(decoded)
}
