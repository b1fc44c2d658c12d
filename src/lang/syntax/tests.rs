use super::*;
use crate::lang::constant;

#[test]
fn a_body_gives_its_values() {
    let text = "a \"b\" c {\n  x = { k = \"v${1 + 2}\" }\n}\n";
    let body = native_body(&Source::new("main.tf", text)).expect("valid");
    let value = constant(&body.blocks[0].body.attributes[0].value).expect("constant");
    assert_eq!(value.field("k").and_then(|k| k.as_str()), Some("v3"));
}
