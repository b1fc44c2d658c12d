use super::*;

const EVERYTHING: &str = r#"{"version":4,"terraform_version":"1.14.2","serial":7,"lineage":"l",
    "outputs":{"n":{"value":[12345678901234567890123.5],"type":["set","number"],"sensitive":true,"deprecated":"old"}},
    "resources":[
    {"mode":"data","type":"t","name":"d","provider":"provider[\"h.io/n/p\"]","instances":[
        {"schema_version":0,"attributes_flat":{"a.#":"0"},"sensitive_attributes":[]}]},
    {"mode":"managed","type":"t","name":"a","instances":[
        {"index_key":2,"provider":"provider[\"h.io/n/p\"].by[\"eu\"]","schema_version":1,
         "attributes":{"n":0.10000000000000000000001},"sensitive_attributes":[]},
        {"index_key":10,"provider":"provider[\"h.io/n/p\"].by[\"us\"]","schema_version":1,
         "attributes":{},"sensitive_attributes":[]}],"each":"list"},
    {"module":"module.m[\"k\"]","mode":"managed","type":"t","name":"b",
     "provider":"module.m.provider[\"h.io/n/p\"].other","instances":[
        {"index_key":"x","status":"tainted","schema_version":0,"attributes":{"id":"new"},
         "sensitive_attributes":[[{"type":"get_attr","value":"a"},
            {"type":"index","value":{"type":"number","value":0}},
            {"type":"index","value":{"type":"string","value":"k"}}]],
         "private":"bnVsbA==","dependencies":["data.t.d","module.m.t.c"],"create_before_destroy":true,
         "identity":{"n":123456789012345678901234567890123456789012},"identity_schema_version":3},
        {"index_key":"x","deposed":"0a1b2c3d","schema_version":0,"attributes":{"id":"old"},
         "sensitive_attributes":[]}]}],
    "check_results":[{"status":"pass"}],"later":[1.50]}"#;

#[test]
fn a_file_is_written_back_as_it_was_read() {
    let state = decode(EVERYTHING.as_bytes()).unwrap();
    let written = String::from_utf8(encode(&state).unwrap()).unwrap();
    assert_eq!(written, EVERYTHING.split_whitespace().collect::<String>() + "\n");
    let object = &state.objects[&r#"module.m["k"].t.b["x"]"#.parse().unwrap()];
    assert!(object.tainted && object.create_before_destroy);
    assert_eq!(object.sensitive[0].to_string(), r#"a[0]["k"]"#);
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let edited = |from: &str, to: &str| EVERYTHING.replacen(from, to, 1);
    let table = [
        (r#"{"version":3,"modules":[]}"#.to_owned(), "format version 3"),
        (r#"{"encryption_version":"v0","encrypted_data":"x"}"#.to_owned(), "encrypted"),
        (" \n".to_owned(), "damaged: EOF"),
        ("{}".to_owned(), "missing field `version`"),
        (EVERYTHING[..300].to_owned(), "damaged: EOF"),
        (edited(r#""data""#, r#""odd""#), "t.d has an unknown mode"),
        (edited("tainted", "odd"), r#"module.m["k"].t.b has an unknown status"#),
        (edited(r#""index_key":2"#, r#""index_key":-1"#), "t.a has an invalid key"),
        (edited(r#""index_key":2"#, r#""index_key":10"#), "t.a[10] is in it twice"),
        (edited(r#""provider":"provider[\"h.io/n/p\"]","#, ""), "data.t.d has no provider"),
        (edited(r#"provider[\"h.io/n/p\"]"#, "odd"), "t.d has an invalid provider"),
        (edited(r#"{"id":"new"}"#, r#""odd""#), "does not belong there"),
        (edited("[12345678901234567890123.5]", r#"["odd"]"#), r#"the output "n""#),
    ];
    for (text, cause) in table {
        let error = decode(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause} is not in: {error}");
        assert!(!error.contains("odd"), "{error}");
    }
}

#[test]
fn a_provider_address_from_before_0_13_means_the_implied_provider() {
    for (old, new) in [
        ("provider.aws", r#"provider["registry.opentofu.org/hashicorp/aws"]"#),
        (
            "module.m.provider.aws.eu",
            r#"module.m.provider["registry.opentofu.org/hashicorp/aws"].eu"#,
        ),
        ("provider.terraform", r#"provider["terraform.io/builtin/terraform"]"#),
    ] {
        assert_eq!(provider_of(old).unwrap().to_string(), new);
    }
}

#[test]
fn another_encoding_is_named() {
    for (bytes, name) in [
        (&b"\xef\xbb\xbf{}"[..], "UTF-8 with"),
        (b"\xff\xfe{\0}\0", "UTF-16"),
        (b"\0{\0}", "UTF-16"),
    ] {
        let error = decode(bytes).err().unwrap().to_string();
        assert!(error.starts_with(&format!("it is in {name}")), "{error}");
    }
}
