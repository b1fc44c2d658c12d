//! Values as JSON, read against a type. Marks are not written.

use serde_json::{Value as Json, json};

use super::{Data, Fields, Number, PathError, Step, Type, Value, normalized};

/// Where `constraint` is dynamic, the value's own type is written beside it, so that it can be read
/// back. Pass the value's own type for plain JSON.
pub fn encode(value: &Value, constraint: &Type) -> Result<Json, PathError> {
    if constraint.is_dynamic() && !value.ty().is_dynamic() {
        let ty = value.ty();
        return Ok(json!({ "value": encode(value, &ty)?, "type": ty.to_json() }));
    }
    let member = |(step, child): (Step, &Value)| {
        let ty = constraint
            .member(&step)
            .ok_or_else(|| PathError::new(format!("{constraint} required")))?;
        encode(child, ty).map_err(|error| error.within(step))
    };
    let members = || value.steps().into_iter().map(member);
    Ok(match value.data() {
        Data::Null(_) => Json::Null,
        Data::Unknown(..) => return Err(PathError::new("the value is not known yet")),
        Data::Bool(truth) => Json::Bool(*truth),
        Data::Number(number) => Json::Number(
            number.to_string().parse().map_err(|_| PathError::new("JSON has no infinity"))?,
        ),
        Data::String(text) => Json::from(&**text),
        Data::List(_) | Data::Set(_) | Data::Tuple(_) => {
            Json::Array(members().collect::<Result<_, _>>()?)
        }
        Data::Map(fields) | Data::Object(fields) => {
            let pairs =
                fields.keys().zip(members()).map(|(key, json)| Ok((key.to_string(), json?)));
            Json::Object(pairs.collect::<Result<_, PathError>>()?)
        }
    })
}

/// Reads what [`encode`] wrote. An attribute that is left out is null.
pub fn decode(json: &Json, constraint: &Type) -> Result<Value, PathError> {
    let wrong = || PathError::new(format!("{constraint} required"));
    let member = |step: Step, json: &Json| {
        let ty = constraint.member(&step).ok_or_else(|| PathError::new("this is not expected"));
        ty.and_then(|ty| decode(json, ty)).map_err(|error| error.within(step))
    };
    match (json, constraint) {
        (Json::Null, _) => Ok(Value::null(constraint.required())),
        (_, Type::Dynamic) => {
            let (value, ty) = json.get("value").zip(json.get("type")).ok_or_else(|| {
                PathError::new("an object with \"value\" and \"type\" is required")
            })?;
            decode(value, &Type::from_json(ty).map_err(PathError::new)?)
        }
        (Json::Number(number), Type::String) => Ok(number.to_string().into()),
        (Json::Bool(_) | Json::Number(_) | Json::String(_), _) => infer(json)?.convert(constraint),
        (Json::Array(items), Type::Tuple(types)) if items.len() != types.len() => Err(wrong()),
        (Json::Array(items), _) if constraint.is_sequence() => {
            let items = items.iter().enumerate().map(|(at, item)| member(Step::Index(at), item));
            Value::collect(constraint, items.collect::<Result<_, _>>()?).ok_or_else(wrong)
        }
        (Json::Object(given), _) if constraint.is_mapping() => {
            let mut fields = constraint.null_attributes();
            for (key, item) in given {
                let key = normalized(key);
                fields.insert(key.clone(), member(Step::Attr(key), item)?);
            }
            Value::collect_fields(constraint, fields).ok_or_else(wrong)
        }
        _ => Err(wrong()),
    }
}

/// Reads JSON that has no type: arrays become tuples, and objects stay objects.
pub fn infer(json: &Json) -> Result<Value, PathError> {
    Ok(match json {
        Json::Null => Value::NULL,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => Number::parse(number.as_str()).map_err(PathError::new)?.into(),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::tuple(items.iter().map(infer).collect::<Result<Vec<_>, _>>()?),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(key, item)| Ok((normalized(key), infer(item)?)));
            Value::object(fields.collect::<Result<Fields, PathError>>()?)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dynamic_attribute_keeps_its_type_and_its_digits() {
        let constraint = Type::object([("input", Type::Dynamic), ("absent", Type::Dynamic)]);
        let big = Number::parse("12345678901234567890.5").unwrap();
        let value = Value::object([
            ("input", Value::set(Type::Number, [big.into()])),
            ("absent", Value::NULL),
        ]);
        let written = encode(&value, &constraint).unwrap();
        let text =
            r#"{"absent":null,"input":{"type":["set","number"],"value":[12345678901234567890.5]}}"#;
        assert_eq!(written.to_string(), text);
        assert_eq!(decode(&written, &constraint), Ok(value));
    }

    #[test]
    fn json_of_another_shape_is_refused_with_its_path() {
        let error =
            decode(&json!({"tags": ["a"]}), &Type::object([("tags", Type::map(Type::String))]));
        assert_eq!(error.unwrap_err().to_string(), "at tags: map of string required");
    }
}
