//! Values as providers send and receive them. Marks are not written.

use rmp::encode::{self as write, ByteBuf};
use rmp::{Marker, decode as read};

use super::{Bound, Data, Number, PathError, Refinement, Step, Type, Value, normalized};

const PLAIN_UNKNOWN: i8 = 0;
const REFINED_UNKNOWN: i8 = 12;
/// Providers refuse a refinement of more than 1 KiB.
const MAX_PREFIX_BYTES: usize = 255;
/// Dynamic values name their own types, so the schema alone does not bound the depth.
const MAX_DEPTH: usize = 256;
const USUAL_BYTES: usize = 1000;

pub fn encode(value: &Value, constraint: &Type) -> Result<Vec<u8>, PathError> {
    let mut out = Writer(ByteBuf::with_capacity(USUAL_BYTES));
    out.value(value, constraint)?;
    Ok(out.0.into_vec())
}

pub fn decode(bytes: &[u8], constraint: &Type) -> Result<Value, PathError> {
    Reader { rest: bytes, depth: 0 }.value(constraint)
}

struct Writer(ByteBuf);

impl Writer {
    fn value(&mut self, value: &Value, constraint: &Type) -> Result<(), PathError> {
        if constraint.is_dynamic() && !value.ty().is_dynamic() {
            let ty = value.ty();
            write::write_array_len(&mut self.0, 2).map_err(PathError::new)?;
            write::write_bin(&mut self.0, ty.to_json().to_string().as_bytes())
                .map_err(PathError::new)?;
            return self.value(value, &ty);
        }
        let wrong = || PathError::new(format!("{constraint} required"));
        match (value.data(), constraint) {
            (Data::Null(_), _) => write::write_nil(&mut self.0).map_err(PathError::new),
            (Data::Unknown(_, refinement), _) => self.unknown(refinement.as_deref()),
            (Data::Bool(truth), Type::Bool) => {
                write::write_bool(&mut self.0, *truth).map_err(PathError::new)
            }
            (Data::Number(number), Type::Number) => self.number(number),
            (Data::String(text), Type::String) => self.text(text),
            (Data::Bool(_) | Data::Number(_) | Data::String(_), _) => Err(wrong()),
            // Both are in the order of their names, so nothing needs to be looked up.
            (Data::Object(fields), Type::Object(object))
                if fields.keys().eq(object.attributes.keys()) =>
            {
                let count = u32::try_from(fields.len()).map_err(PathError::new)?;
                write::write_map_len(&mut self.0, count).map_err(PathError::new)?;
                fields.iter().zip(object.attributes.values()).try_for_each(|((name, field), ty)| {
                    self.text(name)?;
                    self.value(field, ty).map_err(|error| error.within(Step::Attr(name.clone())))
                })
            }
            _ => {
                let members = value.steps();
                let count = u32::try_from(members.len()).map_err(PathError::new)?;
                match value.fields() {
                    Some(_) if constraint.is_mapping() => write::write_map_len(&mut self.0, count),
                    None if constraint.is_sequence() => write::write_array_len(&mut self.0, count),
                    _ => return Err(wrong()),
                }
                .map_err(PathError::new)?;
                members.into_iter().try_for_each(|(step, member)| {
                    step.name().map(|name| self.text(name)).transpose()?;
                    let ty = constraint.member(&step).ok_or_else(wrong)?;
                    self.value(member, ty).map_err(|error| error.within(step))
                })
            }
        }
    }

    fn text(&mut self, text: &str) -> Result<(), PathError> {
        write::write_str(&mut self.0, text).map_err(PathError::new)
    }

    fn number(&mut self, number: &Number) -> Result<(), PathError> {
        if let Some(integer) = number.to_i64() {
            return write::write_sint(&mut self.0, integer).map(drop).map_err(PathError::new);
        }
        if let Some(double) = number.as_double() {
            return write::write_f64(&mut self.0, double.to_f64()).map_err(PathError::new);
        }
        self.text(&number.to_string())
    }

    fn unknown(&mut self, refinement: Option<&Refinement>) -> Result<(), PathError> {
        let (kind, body) = match refinement {
            Some(refinement) => (REFINED_UNKNOWN, refinement_body(refinement)?),
            None => (PLAIN_UNKNOWN, vec![0]),
        };
        let length = u32::try_from(body.len()).map_err(PathError::new)?;
        write::write_ext_meta(&mut self.0, length, kind).map_err(PathError::new)?;
        self.0.as_mut_vec().extend(body);
        Ok(())
    }
}

fn refinement_body(refinement: &Refinement) -> Result<Vec<u8>, PathError> {
    let bound = |bound: &Bound| Value::tuple([bound.value.clone().into(), bound.inclusive.into()]);
    let prefix = match &refinement.prefix {
        long if long.len() > MAX_PREFIX_BYTES => {
            Refinement::starting_with(&long[..long.floor_char_boundary(MAX_PREFIX_BYTES)]).prefix
        }
        short => short.clone(),
    };
    let facts = [
        refinement.not_null.then(|| false.into()),
        (!prefix.is_empty()).then(|| prefix.into()),
        refinement.min.as_ref().map(bound),
        refinement.max.as_ref().map(bound),
        (refinement.min_length > 0).then(|| refinement.min_length.into()),
        refinement.max_length.map(Value::from),
    ];
    let facts: Vec<(i64, Value)> =
        (1..).zip(facts).filter_map(|(key, fact)| Some((key, fact?))).collect();
    let mut out = Writer(ByteBuf::new());
    write::write_map_len(&mut out.0, facts.len() as u32).map_err(PathError::new)?;
    for (key, fact) in facts {
        out.number(&key.into())?;
        out.value(&fact, &fact.ty())?;
    }
    Ok(out.0.into_vec())
}

struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Reader<'a> {
    fn value(&mut self, constraint: &Type) -> Result<Value, PathError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(PathError::new(format!("the value is nested more than {MAX_DEPTH} deep")));
        }
        let value = self.value_at_depth(constraint);
        self.depth -= 1;
        value
    }

    fn value_at_depth(&mut self, constraint: &Type) -> Result<Value, PathError> {
        use Marker::{Ext8, Ext16, Ext32, FixExt1, FixExt2, FixExt4, FixExt8, FixExt16};
        let wrong = || PathError::new(format!("{constraint} required"));
        match (self.peek()?, constraint) {
            (Marker::Null, _) => self.take(1).map(|_| Value::null(constraint.required())),
            (FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32, _) => {
                self.unknown(constraint.required())
            }
            (_, Type::Bool) => {
                read::read_bool(&mut self.rest).map(Value::from).map_err(|_| wrong())
            }
            (_, Type::Number) => self.number().map(Value::from),
            (_, Type::String) => self.text().map(|text| Value::from(&*text)),
            (_, Type::Dynamic) => {
                if read::read_array_len(&mut self.rest).ok() != Some(2) {
                    return Err(PathError::new("a type and a value are required"));
                }
                let ty = Type::from_json_bytes(self.bytes()?).map_err(PathError::new)?;
                self.value(&ty)
            }
            (_, Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
                let count = read::read_array_len(&mut self.rest).map_err(|_| wrong())? as usize;
                if matches!(constraint, Type::Tuple(types) if types.len() != count) {
                    return Err(wrong());
                }
                let items = (0..count).map(|at| self.member(constraint, Step::Index(at)));
                Value::collect(constraint, items.collect::<Result<_, _>>()?).ok_or_else(wrong)
            }
            (_, Type::Map(_) | Type::Object(_)) => {
                let mut fields = constraint.null_attributes();
                for _ in 0..read::read_map_len(&mut self.rest).map_err(|_| wrong())? {
                    let key = normalized(&self.text()?);
                    fields.insert(key.clone(), self.member(constraint, Step::Attr(key))?);
                }
                Value::collect_fields(constraint, fields).ok_or_else(wrong)
            }
        }
    }

    fn member(&mut self, container: &Type, step: Step) -> Result<Value, PathError> {
        let ty = container.member(&step).ok_or_else(|| PathError::new("this is not expected"));
        ty.and_then(|ty| self.value(ty)).map_err(|error| error.within(step))
    }

    fn unknown(&mut self, ty: Type) -> Result<Value, PathError> {
        let header = read::read_ext_meta(&mut self.rest).map_err(PathError::new)?;
        let mut body = Reader { rest: self.take(header.size)?, depth: self.depth };
        if header.typeid != REFINED_UNKNOWN {
            return Ok(Value::unknown(ty));
        }
        let mut refinement = Refinement::default();
        for _ in 0..read::read_map_len(&mut body.rest).map_err(PathError::new)? {
            match (body.number()?.to_i64(), &ty) {
                (Some(1), _) => match read::read_bool(&mut body.rest).map_err(PathError::new)? {
                    true => return Ok(Value::null(ty)),
                    false => refinement.not_null = true,
                },
                (Some(2), Type::String) => {
                    refinement.prefix = normalized(&body.text()?).to_string()
                }
                (Some(3), Type::Number) => refinement.min = body.bound()?,
                (Some(4), Type::Number) => refinement.max = body.bound()?,
                (Some(5), _) => refinement.min_length = body.number()?.to_usize().unwrap_or(0),
                (Some(6), _) => refinement.max_length = body.number()?.to_usize(),
                // Knowing less is always safe.
                _ => break,
            }
        }
        Ok(Value::refined(ty, refinement))
    }

    fn bound(&mut self) -> Result<Option<Bound>, PathError> {
        Ok(match self.value(&Type::tuple([Type::Number, Type::Bool]))?.items() {
            Some([value, inclusive]) => (value.as_number().cloned().zip(inclusive.as_bool()))
                .map(|(value, inclusive)| Bound { value, inclusive }),
            _ => None,
        })
    }

    fn number(&mut self) -> Result<Number, PathError> {
        let wrong = |_| PathError::new("number required");
        match self.peek()? {
            Marker::F32 => Number::from_f64(read::read_f32(&mut self.rest).map_err(wrong)?.into()),
            Marker::F64 => Number::from_f64(read::read_f64(&mut self.rest).map_err(wrong)?),
            Marker::U64 => {
                Number::from_integer(read::read_u64(&mut self.rest).map_err(wrong)?.into())
            }
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                Number::parse(&self.text()?)
            }
            _ => {
                return read::read_int::<i64, _>(&mut self.rest)
                    .map(Number::from)
                    .map_err(PathError::new);
            }
        }
        .map_err(PathError::new)
    }

    fn text(&mut self) -> Result<std::borrow::Cow<'a, str>, PathError> {
        self.bytes().map(String::from_utf8_lossy)
    }

    fn bytes(&mut self) -> Result<&'a [u8], PathError> {
        let length = match self.peek()? {
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => read::read_bin_len(&mut self.rest),
            _ => read::read_str_len(&mut self.rest),
        };
        self.take(length.map_err(|_| PathError::new("string required"))?)
    }

    fn peek(&self) -> Result<Marker, PathError> {
        self.rest.first().map(|byte| Marker::from_u8(*byte)).ok_or_else(cut_short)
    }

    fn take(&mut self, length: u32) -> Result<&'a [u8], PathError> {
        self.rest.split_off(..length as usize).ok_or_else(cut_short)
    }
}

fn cut_short() -> PathError {
    PathError::new("the data ends too early")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Value {
        let number = |text| Value::from(Number::parse(text).unwrap());
        let bounded = Refinement { min: Some(Bound::inclusive(1_i64)), ..Refinement::not_null() };
        Value::object([
            ("numbers", Value::list(Type::Number, ["-3", "0.5", "0.1", "1e30", "Inf"].map(number))),
            ("tags", Value::map(Type::String, [("é", Value::from("x")), ("none", Value::NULL)])),
            ("flags", Value::set(Type::Bool, [true.into(), Value::DYNAMIC])),
            ("id", Value::refined(Type::String, Refinement::starting_with("arn:"))),
            ("size", Value::refined(Type::Number, bounded)),
            ("pair", Value::tuple([Value::NULL, Value::DYNAMIC])),
        ])
    }

    #[test]
    fn values_come_back_whole_with_or_without_a_type() {
        for constraint in [sample().ty(), Type::Dynamic] {
            assert_eq!(decode(&encode(&sample(), &constraint).unwrap(), &constraint), Ok(sample()));
        }
    }

    #[test]
    fn the_bytes_are_those_of_the_protocol() {
        assert_eq!(encode(&Value::unknown(Type::String), &Type::String).unwrap(), [0xd4, 0, 0]);
        let not_null = Value::unknown(Type::Bool).not_null();
        assert_eq!(encode(&not_null, &Type::Bool).unwrap(), [0xc7, 3, 12, 0x81, 1, 0xc2]);
        assert_eq!(encode(&true.into(), &Type::Dynamic).unwrap(), b"\x92\xc4\x06\"bool\"\xc3");
    }

    #[test]
    fn data_cut_anywhere_is_an_error() {
        let bytes = encode(&sample(), &Type::Dynamic).unwrap();
        for length in 0..bytes.len() {
            assert!(decode(&bytes[..length], &Type::Dynamic).is_err(), "cut at {length}");
        }
    }
}
