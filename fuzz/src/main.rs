//! One libFuzzer binary for every reader of outside bytes. `FUZZ_TARGET` picks the reader.

#![no_main]

#[path = "../../crates/lang/src/lang/mod.rs"]
mod lang;
#[path = "../../crates/lang/src/module/mod.rs"]
mod module;
#[path = "../../crates/lang/src/state/mod.rs"]
mod state;
#[path = "../../crates/lang/src/value/mod.rs"]
mod value;

use std::sync::LazyLock;

use lang::{BodyReader, Diagnostics, Source, Span, syntax};
use module::blocks::{Declarations, KINDS};
use value::{Type, msgpack};

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
        Ok("parser") => parser,
        Ok("state") => state,
        Ok("msgpack") => message_pack,
        _ => panic!("FUZZ_TARGET must be parser, state or msgpack"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// The text as a file in each syntax, an expression and a template. Errors must be printable.
fn parser(bytes: &[u8]) {
    let Ok(source) = Source::from_bytes("main.tf", bytes, false) else { return };
    let mut diagnostics = Diagnostics::default();
    for body in [syntax::native_body(&source), syntax::json_body(&source)] {
        let Some(body) = diagnostics.keep(body) else { continue };
        let mut reader = BodyReader::new(body, Span::new(&source, 0..0));
        let blocks = KINDS.iter().flat_map(|(kind, labels)| reader.blocks(kind, labels)).collect();
        reader.finish(&mut diagnostics);
        Declarations::read(blocks, &mut diagnostics);
    }
    diagnostics.keep(syntax::expression(&source));
    diagnostics.keep(syntax::template(&source));
    std::hint::black_box(diagnostics.to_string());
}

/// What is read can be written, and then reads and writes to the same bytes.
fn state(bytes: &[u8]) {
    let Ok(state) = state::decode(bytes) else { return };
    let written = state::encode(&state).expect("what was read can be written");
    let again = state::decode(&written).expect("what was written can be read");
    assert!(written == state::encode(&again).expect("what was read can be written"));
}

/// A dynamic value names its own type, so this reaches every type.
fn message_pack(bytes: &[u8]) {
    let Ok(value) = msgpack::decode(bytes, &Type::Dynamic) else { return };
    let written = msgpack::encode(&value, &Type::Dynamic).expect("what was read can be written");
    msgpack::decode(&written, &Type::Dynamic).expect("what was written can be read");
}
