//! Exact numbers.
//!
//! A number carries its own precision, because OpenTofu's do and it shows in plans: a literal has
//! 512 bits, a count has 64 and a provider's float has 53, and `1 / 3` prints differently in each.

mod float;
mod text;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use dashu_int::IBig;

use dashu_int::ops::BitTest;
use float::Float;

const LITERAL_BITS: u16 = 512;
const INTEGER_BITS: u16 = 64;
const DOUBLE_BITS: u16 = 53;

#[derive(Clone)]
pub struct Number {
    repr: Repr,
    precision: u16,
}

#[derive(Clone)]
enum Repr {
    Small(i64),
    /// Never holds what `Small` can.
    Big(Arc<Float>),
    Infinite {
        negative: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("a number is required")]
    Syntax,
    #[error("the result is not a number")]
    Undefined,
    #[error("the number's exponent is beyond the limit of about 150,000 decimal digits")]
    OutOfRange,
}

impl Number {
    pub const ZERO: Self = Self { repr: Repr::Small(0), precision: DOUBLE_BITS };

    /// Reads decimal text as a literal does.
    pub fn parse(text: &str) -> Result<Self, NumberError> {
        text::parse(text)
    }

    /// About how many zeros it takes to write the number out.
    pub fn magnitude_digits(&self) -> usize {
        match &self.repr {
            Repr::Big(float) => {
                float.exponent.saturating_add_unsigned(float.mantissa.bit_len()).unsigned_abs() * 3
                    / 10
            }
            _ => 0,
        }
    }

    pub fn from_f64(value: f64) -> Result<Self, NumberError> {
        if value.is_nan() {
            Err(NumberError::Undefined)
        } else if value.is_infinite() {
            Ok(Self::infinity(value < 0.0))
        } else {
            Self::rounded(Float::from_f64(value), DOUBLE_BITS)
        }
    }

    /// An integer of any size, kept whole up to 65,535 bits.
    pub fn from_integer(value: IBig) -> Result<Self, NumberError> {
        let float = Float::from_integer(value);
        let bits = u16::try_from(float.magnitude_bits()).unwrap_or(u16::MAX);
        Self::rounded(float, bits.max(INTEGER_BITS))
    }

    pub fn infinity(negative: bool) -> Self {
        Self { repr: Repr::Infinite { negative }, precision: DOUBLE_BITS }
    }

    fn rounded(exact: Float, precision: u16) -> Result<Self, NumberError> {
        let float = exact.round(precision.into());
        if !float.in_range() {
            return Err(NumberError::OutOfRange);
        }
        let repr = float.to_i64().map_or_else(|| Repr::Big(Arc::new(float)), Repr::Small);
        Ok(Self { repr, precision })
    }

    fn finite(&self) -> Option<Float> {
        match &self.repr {
            Repr::Small(value) => Some(Float::from_integer((*value).into())),
            Repr::Big(float) => Some(Float::clone(float)),
            Repr::Infinite { .. } => None,
        }
    }

    /// The value, if it is a whole number that fits.
    pub fn to_i64(&self) -> Option<i64> {
        match &self.repr {
            Repr::Small(value) => Some(*value),
            _ => self.is_zero().then_some(0),
        }
    }

    pub fn to_usize(&self) -> Option<usize> {
        self.to_i64()?.try_into().ok()
    }

    /// The value, if it is a whole number of any size.
    pub fn to_integer(&self) -> Option<IBig> {
        self.truncated().filter(|_| self.is_integer())
    }

    /// The whole part, towards zero. Infinity has none.
    fn truncated(&self) -> Option<IBig> {
        Some(self.finite()?.truncated())
    }

    /// The first whole number from here in the given direction. Infinity stays as it is.
    pub fn whole_towards(&self, direction: Ordering) -> Result<Self, NumberError> {
        let Some(float) = self.finite() else { return Ok(self.clone()) };
        let outward = !float.is_integer() && float.sign() == direction;
        let whole = float.truncated() + if outward { direction as i8 } else { 0 };
        Self::rounded(Float::from_integer(whole), self.precision)
    }

    /// The nearest double.
    pub fn to_f64(&self) -> f64 {
        match self.finite() {
            Some(float) => float.to_f64(),
            None if self.is_negative() => f64::NEG_INFINITY,
            None => f64::INFINITY,
        }
    }

    /// The same number at a double's precision, if it is not whole and loses nothing by that.
    pub fn as_double(&self) -> Option<Self> {
        let double = Self::from_f64(self.to_f64()).ok()?;
        (!self.is_integer() && double.compare(self).is_eq()).then_some(double)
    }

    pub fn is_integer(&self) -> bool {
        match &self.repr {
            Repr::Small(_) => true,
            Repr::Big(float) => float.is_integer(),
            Repr::Infinite { .. } => false,
        }
    }

    pub fn is_infinite(&self) -> bool {
        matches!(self.repr, Repr::Infinite { .. })
    }

    pub fn is_zero(&self) -> bool {
        match &self.repr {
            Repr::Small(value) => *value == 0,
            Repr::Big(float) => float.is_zero(),
            Repr::Infinite { .. } => false,
        }
    }

    /// Whether it prints with a minus sign, as negative zero does.
    pub fn is_negative(&self) -> bool {
        match &self.repr {
            Repr::Small(value) => *value < 0,
            Repr::Big(float) => float.negative,
            Repr::Infinite { negative } => *negative,
        }
    }

    pub fn negated(&self) -> Self {
        let repr = match (&self.repr, self.finite()) {
            (Repr::Small(value), _) if *value != 0 && *value != i64::MIN => Repr::Small(-value),
            (_, Some(float)) => {
                let float = float.negated();
                float.to_i64().map_or_else(|| Repr::Big(Arc::new(float)), Repr::Small)
            }
            (_, None) => Repr::Infinite { negative: !self.is_negative() },
        };
        Self { repr, precision: self.precision }
    }

    pub fn plus(&self, other: &Self) -> Result<Self, NumberError> {
        let precision = self.precision.max(other.precision);
        if let (Repr::Small(a), Repr::Small(b), INTEGER_BITS..) =
            (&self.repr, &other.repr, precision)
            && let Some(sum) = a.checked_add(*b)
        {
            return Ok(Self { repr: Repr::Small(sum), precision });
        }
        match (self.finite(), other.finite()) {
            (Some(a), Some(b)) => Self::rounded(a.plus(&b), precision),
            (None, None) if self.is_negative() != other.is_negative() => {
                Err(NumberError::Undefined)
            }
            (None, _) => Ok(self.clone()),
            (_, None) => Ok(other.clone()),
        }
    }

    pub fn minus(&self, other: &Self) -> Result<Self, NumberError> {
        self.plus(&other.negated())
    }

    /// A product gains as much precision as it needs to stay exact, up to 512 bits.
    pub fn times(&self, other: &Self) -> Result<Self, NumberError> {
        match (self.finite(), other.finite()) {
            (Some(a), Some(b)) => {
                let product = a.times(&b).round(LITERAL_BITS.into());
                let needed = u16::try_from(product.significant_bits()).unwrap_or(LITERAL_BITS);
                Self::rounded(product, self.precision.max(other.precision).max(needed))
            }
            _ if self.is_zero() || other.is_zero() => Err(NumberError::Undefined),
            _ => Ok(Self::infinity(self.is_negative() != other.is_negative())),
        }
    }

    pub fn divided_by(&self, other: &Self) -> Result<Self, NumberError> {
        let precision = self.precision.max(other.precision);
        let negative = self.is_negative() != other.is_negative();
        match (self.finite(), other.finite()) {
            (None, None) => Err(NumberError::Undefined),
            _ if self.is_zero() && other.is_zero() => Err(NumberError::Undefined),
            (Some(a), Some(b)) if !b.is_zero() => {
                Self::rounded(a.divided_by(&b, precision.into()), precision)
            }
            (Some(_), None) => Self::rounded(Float::zero(negative), precision),
            _ => Ok(Self::infinity(negative)),
        }
    }

    /// The remainder with the dividend's sign. Anything modulo zero is itself.
    pub fn modulo(&self, other: &Self) -> Result<Self, NumberError> {
        if other.is_zero() {
            return Ok(self.clone());
        }
        let (dividend, divisor) =
            self.finite().zip(other.finite()).ok_or(NumberError::Undefined)?;
        let bits = usize::from(self.precision);
        let quotient = self.divided_by(other)?.truncated().ok_or(NumberError::Undefined)?;
        let whole = Float::from_integer(quotient).round(bits).times(&divisor).round(bits);
        Self::rounded(dividend.plus(&whole.negated()), self.precision)
    }

    /// The exact order. `==` is looser: it also holds for fractions that print the same.
    pub fn compare(&self, other: &Self) -> Ordering {
        if let (Repr::Small(a), Repr::Small(b)) = (&self.repr, &other.repr) {
            return a.cmp(b);
        }
        let rank = |number: &Self| match number.repr {
            Repr::Infinite { negative: true } => -1,
            Repr::Infinite { negative: false } => 1,
            _ => 0,
        };
        match (self.finite(), other.finite()) {
            (Some(a), Some(b)) => a.plus(&b.negated()).sign(),
            _ => rank(self).cmp(&rank(other)),
        }
    }

    /// Every decimal digit of the magnitude, and where the point goes: `0.digits × 10^point`.
    /// Zero and infinity have no digits.
    pub fn exact_digits(&self) -> (String, isize) {
        self.finite().map(|float| text::exact_digits(&float)).unwrap_or_default()
    }

    /// As [`Self::exact_digits`], but only the digits that tell this number from its neighbours.
    pub fn shortest_digits(&self) -> (String, isize) {
        let bits = self.precision.into();
        self.finite().map(|float| text::shortest_digits(&float, bits)).unwrap_or_default()
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        // A provider's 53-bit 0.1 must equal the configuration's 512-bit 0.1.
        if self.precision != other.precision && !self.is_integer() && !other.is_integer() {
            return self.to_string() == other.to_string();
        }
        self.compare(other).is_eq()
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self { repr: Repr::Small(value), precision: INTEGER_BITS }
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.repr {
            Repr::Small(value) if self.precision >= INTEGER_BITS => write!(f, "{value}"),
            Repr::Infinite { negative } => f.write_str(if *negative { "-Inf" } else { "+Inf" }),
            _ => {
                let (digits, point) = self.shortest_digits();
                let sign = if self.is_negative() { "-" } else { "" };
                write!(f, "{sign}{}", text::positional(&digits, point))
            }
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text).unwrap()
    }

    #[test]
    fn arithmetic_prints_what_opentofu_prints() {
        type Operation = fn(&Number, &Number) -> Result<Number, NumberError>;
        let third = format!("0.{}5", "3".repeat(154));
        let table: [(&str, Operation, &str, &str); 10] = [
            ("0.1", Number::plus, "0.2", "0.3"),
            ("18446744073709551616", Number::plus, "1", "18446744073709551617"),
            ("9223372036854775807", Number::times, "4", "36893488147419103228"),
            ("0", Number::times, "-1", "-0"),
            ("1", Number::divided_by, "3", &third),
            ("1", Number::divided_by, "0", "+Inf"),
            ("1", Number::minus, "1", "0"),
            ("-5", Number::modulo, "3", "-2"),
            ("7.5", Number::modulo, "2", "1.5"),
            ("5", Number::modulo, "0", "5"),
        ];
        for (a, operation, b, expected) in table {
            assert_eq!(operation(&number(a), &number(b)).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn precision_follows_where_a_number_came_from() {
        let third = Number::from(1_i64).divided_by(&Number::from(3_i64)).unwrap();
        assert_eq!(third.to_string(), "0.33333333333333333334");
        assert_eq!(Number::from_f64(2_f64.powi(64)).unwrap().to_string(), "18446744073709550000");
        assert_eq!(Number::from_f64(0.1).unwrap(), number("0.1"));
    }

    #[test]
    fn text_is_read_strictly_and_doubles_come_back() {
        for bad in ["", " 1", "0x10", "1_000", "1,5", ".", "e3", "1e", "--1", "NaN"] {
            assert_eq!(Number::parse(bad), Err(NumberError::Syntax), "{bad:?}");
        }
        assert_eq!(Number::parse("1e999999999"), Err(NumberError::OutOfRange));
        assert_eq!(number("1e400").to_string().len(), 401);
        for double in [0.1, -2.5e-300, 5e-324, f64::MAX, 123_456.789] {
            assert_eq!(Number::from_f64(double).unwrap().to_f64(), double);
        }
        assert_eq!(Number::ZERO.divided_by(&Number::ZERO), Err(NumberError::Undefined));
    }
}
