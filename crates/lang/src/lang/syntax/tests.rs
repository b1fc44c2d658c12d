//! What is accepted here, and its value, is as in OpenTofu. The limits and the messages are ours.

use super::json::MAX_JSON_NESTING;
use super::scan::{MAX_BLOCK_NESTING, MAX_HEIGHT, MAX_NESTING};
use super::*;
use crate::lang::ast::ExprKind;
use crate::lang::functions::Environment;
use crate::lang::{Bindings, Diagnostics, Evaluator, constant};
use crate::value::Value;

fn native(text: &str) -> Result<Body, Diagnostic> {
    native_body(&Source::new("main.tf", text))
}

fn json(text: &str) -> Result<Body, Diagnostic> {
    json_body(&Source::new("main.tf.json", text))
}

#[track_caller]
fn first(body: Result<Body, Diagnostic>) -> Expr {
    body.expect("valid syntax").attributes.remove(0).value
}

#[track_caller]
fn argument(text: &str) -> Expr {
    first(native(&format!("x = {text}\n")))
}

fn evaluated(expr: &Expr) -> Result<Value, Diagnostics> {
    let environment = Environment::default();
    Evaluator::once(&Bindings { values: &Default::default(), environment: &environment }, expr)
}

#[track_caller]
fn shown(expr: &Expr) -> String {
    format!("{:?}", evaluated(expr).expect("a value"))
}

#[track_caller]
fn check_values(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(shown(&argument(text)), *expected, "{text}");
    }
}

#[track_caller]
fn check_strings(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(constant(&argument(text)).expect(text).as_str(), Some(*expected), "{text}");
    }
}

/// Each text has a `‸` where the error must start.
#[track_caller]
fn check_errors(parse: fn(&str) -> Result<Body, Diagnostic>, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let error = parse(&text.replace('‸', "")).expect_err(text);
        assert!(error.to_string().contains(expected), "{text}: {error}");
        assert!(error.render().contains("main.tf"), "{text}");
        assert_eq!(error.span.map(|span| span.range().start), text.find('‸'), "{text}");
    }
}

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn a_line_may_break_anywhere_inside_brackets() {
    check_values(&[
        ("{for k in [\"a\"] : k => 1\n+ 2}", r#"{"a": 3}"#),
        ("{for k, v in {a = {n = 1}} : k => v # c\n.n}", r#"{"a": 1}"#),
        ("[for k in true\n? [1]\n: [2] : k]", "[1]"),
        ("[for\r\nk in [1] : k]", "[1]"),
        ("\"%{ if true &&\nfalse }yes%{ else }no%{ endif }\"", r#""no""#),
        ("[(!\ntrue), (-\n1)]", "[false, -1]"),
        ("1 /* a\nb */ + 2 # c\rd", "3"),
    ]);
}

#[test]
fn a_line_break_ends_an_item_of_an_object() {
    check_values(&[
        ("{a = [1]\n-1 = 2}", r#"{"-1": 2, "a": [1]}"#),
        ("{\r\n\r\na = 1, // c\r\n\r\nb : 2 # c\r\n}", r#"{"a": 1, "b": 2}"#),
        ("{a = {b = 1}\n(\"c\") = <<E\nd\nE\n}", r#"{"a": {"b": 1}, "c": "d\n"}"#),
    ]);
}

#[test]
fn any_bare_word_is_a_key_and_the_last_of_a_name_wins() {
    check_values(&[
        ("{a = 1, \"a\" = 2, a = 3}", r#"{"a": 3}"#),
        ("{null = 1, true = 2, for = 3}", r#"{"for": 3, "null": 1, "true": 2}"#),
        ("{true ? \"a\" : \"b\" : 1}", r#"{"a": 1}"#),
        ("{e\u{301} = 1}.é", "1"),
        ("[for for in [1] : \"${for}\"]", "[1]"),
        ("{for k in [\"a\", \"a\"] : k => 1... if true}", r#"{"a": [1, 1]}"#),
    ]);
}

#[test]
fn numbers_keep_their_digits() {
    check_strings(&[
        ("\"=${18446744073709551617}\"", "=18446744073709551617"),
        ("\"=${0.12345678901234567890123}\"", "=0.12345678901234567890123"),
        ("\"${1.e3} ${007} ${- 1} ${1-1} ${2E+1}\"", "1000 7 -1 0 20"),
        ("\"${1e400 > 1e399} ${1e-400 > 0}\"", "true true"),
    ]);
}

#[test]
fn a_splat_reaches_as_far_as_its_form_allows() {
    check_values(&[
        ("[{a = [1, 2]}, {a = [3, 4]}].*.a[0]", "[1, 2]"),
        ("[{a = [1, 2]}, {a = [3, 4]}].*.a.0", "[1, 3]"),
        ("[{a = [1, 2]}, {a = [3, 4]}][*].a[0]", "[1, 3]"),
        ("[{a = [{b = 1}]}][*].a[*].b", "[[1]]"),
        ("[1, 2].01", "2"),
        ("-1.*[0]", "-1"),
    ]);
}

#[test]
fn quoted_strings_decode_escapes_everywhere() {
    check_strings(&[
        (r#""\u00e9\U0001F600\\\r""#, "é😀\\\r"),
        (r#""e\u0301""#, "é"),
        (r#""%{ if true }a\nb\t\"c\"%{ endif }""#, "a\nb\t\"c\""),
        (r#""$${a} %%{b} $$${c} $$ % \u0024{d} $""#, "${a} %{b} $${c} $$ % ${d} $"),
        (r#""a \n ${~ 1 ~}\t b""#, "a1b"),
        (r#"" ${~ 1}""#, "1"),
        (r#""%{ for i, v in ["a", "b"] ~} ${i}${v} %{~ endfor }""#, "0a1b"),
    ]);
    check_values(&[(r#""${[1]}""#, "[1]")]);
}

#[test]
fn a_heredoc_ends_at_a_line_with_only_its_word() {
    check_strings(&[
        ("<<E\na\nE x\nE", "a\nE x\n"),
        ("<<EOF\na\nEOF.\n \tEOF  ", "a\nEOF.\n"),
        ("<<E\n${1}E\n\\n\"\nE", "1E\n\\n\"\n"),
        ("<<E\n${<<E\na\nE\n}b\nE", "a\nb\n"),
    ]);
    check_values(&[("[<<E\nE\n,<<E\nb\nE\n]", r#"["", "b\n"]"#)]);
}

#[test]
fn a_heredoc_loses_its_indent_after_strip_markers_apply() {
    check_strings(&[
        ("<<-E\n  %{ if true }\n  a\n  %{ endif }\n  E", "\na\n\n"),
        ("<<-E\n    a\n  \n    b\n  E", "a\n  \nb\n"),
        ("<<-E\r\n  a\r\n   b\r\n  E\r", "a\r\n b\r\n"),
        ("<<-E\n  a\n${1}\nE", "  a\n1\n"),
        ("<<-E\n  %{ for v in [1, 2] ~}\n  - ${v}\n  %{ endfor ~}\n  E", "  - 1\n  - 2\n"),
        ("<<E\na \n\n${~ 1 ~} \n b\nE", "a \n1 b\n"),
        ("<<E\n$ \n${~ 1}\nE", "$ 1\n"),
    ]);
}

#[test]
fn a_template_file_has_no_backslash_escapes() {
    for (text, expected) in [
        ("", ""),
        ("\u{feff}\"a\\n\" ${1 + 1}\r\n$${b} $", "\"a\\n\" 2\r\n${b} $"),
        ("%{ for v in [1, 2] ~}\n${v}\n%{ endfor ~}\n", "1\n2\n"),
        ("${1}\r${2} $${3}", "1\r${2} ${3}"),
    ] {
        let expr = template(&Source::new("a.tftpl", text)).expect(text);
        assert_eq!(constant(&expr).expect(text).as_str(), Some(expected));
    }
    let error = template(&Source::new("a.tftpl", "\n%{ if true }\n")).expect_err("no endif");
    assert_eq!(error.to_string(), "a.tftpl:2: this `if` directive is never closed");
}

#[test]
fn a_lone_expression_may_span_lines() {
    let parse = |text: &str| expression(&Source::new("--var", text));
    assert_eq!(shown(&parse("\n1 +\n2 # c\n").expect("valid")), "3");
    for text in ["", "1, 2", "1 2", "1]"] {
        assert!(parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_body_keeps_names_labels_and_places() {
    let text = "\u{feff}# é\r\nkind \"a\\tb\" c {\r\n  inner { x = p::q (v.w[0], \"é\" ...) }\r\n}";
    let block = native(text).expect("valid").blocks.remove(0);
    let labels: Vec<_> = block.labels.iter().map(|label| &*label.name).collect();
    assert_eq!((&*block.kind.name, labels), ("kind", vec!["a\tb", "c"]));
    assert_eq!(block.header().text(), "kind \"a\\tb\" c");
    let attribute = &block.body.blocks[0].body.attributes[0];
    assert_eq!((attribute.name.span.text(), attribute.name.span.line()), ("x", 3));
    let ExprKind::Call(call) = &attribute.value.kind else { panic!("not a call") };
    assert_eq!((&*call.name.name, call.name.span.text(), call.expand_last), ("p::q", "p::q", true));
    let ExprKind::Access(_, steps) = &call.arguments[0].kind else { panic!("not an access") };
    let spans = steps.iter().map(|step| &step.span).chain(call.arguments.iter().map(|a| &a.span));
    assert_eq!(spans.map(Span::text).collect::<Vec<_>>(), [".w", "[0]", "v.w[0]", "\"é\""]);
}

#[test]
fn invalid_text_is_refused_where_it_goes_wrong() {
    check_errors(
        native,
        &[
            ("a {\n  x = 1\n  ‸x = 2\n}", "`x` is set twice (it is first set on line 2)"),
            // OpenTofu keeps these two apart. Our names are normalized, so one would be lost.
            ("é = 1\n‸e\u{301} = 2", "is set twice"),
            ("a ‸{\n  b {\n  }\n", "this block is never closed"),
            ("a {\n}\n‸}", "closes nothing"),
            ("a { x = 1‸\n}", "a block on one line"),
            ("a \"‸${b}\" {}", "a label is fixed text"),
            ("‸\"x\" = 1", "takes no quotes"),
            ("x = 1‸, y = 2", "not commas"),
            ("x = 1‸\r", "U+000D"),
            ("x =‸\u{a0}1", "U+00A0"),
            ("x = ‸'a'", "double quotes"),
            ("x = ‸/* a", "this comment is never closed"),
            ("x = ‸[1,\n2,", "this `[` is never closed"),
            ("x = [1\n‸y = 2", "the `[` on line 1 is still open"),
            ("x = max(1) +‸\n1", "expected an expression"),
            ("x = [1]\n‸+ 1", "expected an argument"),
            ("x = a.‸\nb", "expected an attribute's name"),
            ("x = a.‸0.0", "write the indexes in brackets"),
            ("x = a.*.b.‸*.c", "one `.*` cannot follow another"),
            ("x = a ‸\"b\"", "expected the end of the line"),
            ("x = ‸1.2.3", "invalid number"),
            ("x = a ? b‸", "expected `:`"),
            ("x = {for‸=1}", "a variable's name"),
            ("x = {a‸, b}", "`=` after the key"),
            ("x = {a = 1 ‸= 2}", "a line break or `}`"),
            ("x = [for a ‸inx : a]", "expected `in`"),
            ("x = [for a in b : a ‸iftrue]", "the end of the `for`"),
            ("x = [for a in b : a ‸=> a]", "only a `for` in braces"),
            ("x = ‸\"a\nb\"", "this string is never closed"),
            ("x = \"‸%{ if a }\"b\"%{ endif }\"", "`if` directive is never closed"),
            ("x = \"%{ if a }%{ ‸endfor }\"", "expected `endif`"),
            ("x = \"%{ ‸else }\"", "no directive is open"),
            ("x = \"${‸}\"", "expected an expression"),
            ("x = \"${a‸, b}\"", "expected `}`"),
            ("x = \"‸\\d\"", "invalid escape"),
            ("x = \"‸\\ud800\"", "invalid escape"),
            ("x = [‸<<E\na\nE,1]\n", "this heredoc is never closed"),
            ("x = ‸<<E\na\nE", "and then a line break"),
            ("x = <<E\na‸\rb\nE\n", "carriage return"),
        ],
    );
}

#[test]
fn no_message_quotes_confidential_text() {
    let natives = ["s3cret = 1\ns3cret = 2", "x = \"s3cret", "x = 1 s3cret", "x = \"%{s3cret}\""];
    let natives = natives.map(|text| native_body(&Source::confidential("a", text)));
    let jsons = ["{\"x\": s3cret}", "\"s3cret\"", "{\"s3cret\" 1}", "{\"x\": \"s3cret\\q\"}"];
    let jsons = jsons.map(|text| json_body(&Source::confidential("a", text)));
    for result in natives.into_iter().chain(jsons) {
        let message = result.expect_err("invalid").render();
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn long_chains_group_like_short_ones() {
    let choices: String = (0..200).map(|n| format!("150 == {n} ? \"v{n}\" : ")).collect();
    let mixed = "-2 * 3 + 10 % 4 - 1 - 1 < 0 == !false && false || 8 / 2 / 2 != 2 ? 1 : true ? false ? 2 : 3 : 4";
    check_values(&[
        (&format!("{choices}\"none\""), r#""v150""#),
        (&format!("1000{}", " - 1 * 2".repeat(200)), "600"),
        (&format!("\"a\"{} == \"b\"", " == \"a\" || \"b\"".repeat(20)), "true"),
        (&format!("{}true", "!".repeat(99)), "false"),
        (mixed, "3"),
    ]);
    let ExprKind::Conditional(parts) = argument(mixed).kind else { panic!("not a conditional") };
    assert_eq!(parts.otherwise.span.text(), "true ? false ? 2 : 3 : 4");
    assert!(parts.condition.span.text().starts_with("-2 * 3"));
}

#[test]
fn text_at_the_limits_fits_a_stack_of_three_mebibytes() {
    let chain = |link: &str, length: usize| format!("{}true", link.repeat(length));
    let loops = |middle: &str, depth| nested("{for a in [1] : a => ", middle, "}", depth);
    let inner = chain("false ? true : ", MAX_HEIGHT - MAX_NESTING);
    let run = move || {
        for text in [
            chain("false || ", MAX_HEIGHT - 1),
            chain("false ? true : ", MAX_HEIGHT - 1),
            format!("1{}", "[*]".repeat(MAX_HEIGHT - 1)),
            nested("try(", &inner, ")", MAX_NESTING - 1),
            nested("\"a${", "1", "}\"", MAX_NESTING / 2),
            loops(&inner, MAX_NESTING - 1),
        ] {
            let expr = argument(&text).clone();
            assert!(expr.uses().traversals.is_empty() && evaluated(&expr).is_ok(), "{text}");
        }
        for depth in [11, MAX_NESTING - MAX_BLOCK_NESTING - 1] {
            let deepest = format!("x = {}\n", loops("1", depth));
            native(&nested("b {\n", &deepest, "}\n", MAX_BLOCK_NESTING)).expect("valid");
        }
        let string = format!("\"${{{}}}\"", loops(&inner, MAX_NESTING - 2));
        let expr = first(json(&nested("{\"a\":", &string, "}", MAX_JSON_NESTING)));
        assert!(evaluated(&expr).is_ok());
    };
    let thread = std::thread::Builder::new().stack_size(3 << 20).spawn(run);
    thread.expect("a thread").join().expect("no failure");
}

#[test]
fn text_beyond_a_limit_is_refused_and_the_limit_named() {
    let argument = |text: String| native(&format!("x = {text}\n"));
    for (result, expected) in [
        (argument("[".repeat(10_000)), "at most 100 levels"),
        (argument("\"${".repeat(10_000)), "at most 100 levels"),
        (argument(format!("\"{}", "%{if a}".repeat(10_000))), "at most 100 levels"),
        (argument(format!("{}1", "!".repeat(10_000))), "at most 500 levels"),
        (argument(format!("a{}", "[*]".repeat(10_000))), "at most 500 levels"),
        (argument(nested("(", "1", &format!("{})", "+1".repeat(100)), 5)), "at most 500 levels"),
        (native(&"b {\n".repeat(10_000)), "at most 48 levels"),
        (json(&nested("[", "", "]", 1_000)), "at most 100 levels"),
        // hcl-rs alone takes twice as long for each level of these.
        (argument("1+1+\"${".repeat(45)), "never closed"),
        (argument(nested("(1+1+", "1 & 2", ")", 90)), "`&&`"),
    ] {
        let error = result.expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn json_keeps_order_repeats_digits_and_places() {
    let text = "[{\"b\": 18446744073709551617, \"a\": [true, null]},\n {\"b\": \"é ${v.w}\"}]";
    let attributes = json(text).expect("valid").attributes;
    let places: Vec<_> =
        attributes.iter().map(|a| (a.name.span.text(), a.value.span.text())).collect();
    let b = "\"b\"";
    assert_eq!(
        places,
        [(b, "18446744073709551617"), ("\"a\"", "[true, null]"), (b, "\"é ${v.w}\"")]
    );
    assert_eq!(shown(&attributes[0].value), "18446744073709551617");
    assert_eq!(attributes[2].value.uses().traversals[0].span.text(), "v.w");
}

#[test]
fn a_json_string_is_a_template_unless_only_constants_are_allowed() {
    let value = |text: &str| first(json(&format!("{{\"x\": {text}}}")));
    let object = value(r#"{"k${1}": "${[\"\\t\"]}", "p": "$${a}\n"}"#);
    assert_eq!(shown(&object), r#"{"k1": ["\t"], "p": "${a}\n"}"#);

    let broken = value(r#""\t${""#);
    assert_eq!(constant(&broken).expect("plain text").as_str(), Some("\t${"));
    let errors = evaluated(&broken).expect_err("not a template");
    assert!(errors.iter().all(|error| error.span.as_ref() == Some(&broken.span)));

    assert!(evaluated(&value(r#"{"a": 1, "a": 2}"#)).is_err());
    let written = value(r#""a.b[0]""#).as_written().expect("an expression");
    assert_eq!(written.traversal().expect("a reference").span.text(), "a.b[0]");
}

#[test]
fn invalid_json_is_refused_where_it_goes_wrong() {
    check_errors(
        json,
        &[
            ("‸", "invalid JSON"),
            ("{\n\"é\": 1,\n‸}", "invalid JSON"),
            ("{} ‸{}", "invalid JSON: trailing characters"),
            ("‸\u{feff}{}", "byte order mark"),
            ("[{}, ‸null]", "must be a JSON object"),
            ("{\"a\": ‸1e99999999}", "exponent"),
        ],
    );
}

#[test]
fn a_file_must_be_utf8() {
    let read = |bytes: &[u8]| Source::from_bytes("main.tf", bytes, false);
    assert_eq!(read("é".as_bytes()).expect("UTF-8").text, "é");
    for (bytes, expected) in [
        (&b"\xff\xfea\0"[..], "main.tf:1: this file is encoded as UTF-16"),
        (b"a = 1\n\xe9 = 2\n", "main.tf:2: this line is not valid UTF-8"),
    ] {
        let error = read(bytes).map(drop).expect_err(expected);
        assert!(error.to_string().starts_with(expected), "{error}");
        assert!(error.render().contains("main.tf"));
    }
}

#[test]
fn every_cut_or_gap_in_a_file_gives_a_tree_or_an_error_from_the_scan() {
    let text = "a \"é\" {\r\n  x = <<-E\n  é%{ for k, v in {a = -1.5} ~}\n  ${v.0.*.b[*]}\n  \
        %{ endfor }\n  E\n  y = [for k in f::g(a...) : \"\\u00e9$${\" if !b ? 1 : 2] /* é */\n}\n";
    native(text).expect("valid");
    for (start, c) in text.char_indices() {
        let (before, after) = (&text[..start], &text[start + c.len_utf8()..]);
        for damaged in [before, after, &[before, after].concat()] {
            let message = native(damaged).err().map(|error| error.render()).unwrap_or_default();
            assert!(!message.contains("invalid syntax") && !message.contains("bug"), "{message}");
        }
    }
}
