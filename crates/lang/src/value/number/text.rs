//! Numbers from and to decimal text.

use dashu_int::UBig;
use dashu_int::ops::BitTest;

use super::float::{Float, MAX_EXPONENT};
use super::{LITERAL_BITS, Number, NumberError, Repr};

pub fn parse(text: &str) -> Result<Number, NumberError> {
    // Zero takes the long way, which keeps its sign.
    if let Some(value) = text.parse::<i64>().ok().filter(|value| *value != 0) {
        return Ok(Number { repr: Repr::Small(value), precision: LITERAL_BITS });
    }
    let negative = text.starts_with('-');
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if matches!(unsigned, "Inf" | "inf") {
        return Ok(Number::infinity(negative));
    }
    let (decimal, written) = unsigned.split_once(['e', 'E', 'p', 'P']).unwrap_or((unsigned, "0"));
    let written: i64 = written.parse().map_err(|_| NumberError::Syntax)?;
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(NumberError::Syntax);
    }
    let limit = MAX_EXPONENT.unsigned_abs() / 3;
    if written.unsigned_abs() > limit as u64 || digits.len() > limit {
        return Err(NumberError::OutOfRange);
    }
    let (twos, tens) = if unsigned.contains(['p', 'P']) { (written, 0) } else { (0, written) };
    let tens = tens as isize - fraction.len() as isize;
    let mantissa = digits.parse().map_err(|_| NumberError::Syntax)?;
    let value = Float::new(negative, mantissa, tens + twos as isize);
    let fives = Float::new(false, UBig::from(5_u8).pow(tens.unsigned_abs()), 0);
    let exact =
        if tens >= 0 { value.times(&fives) } else { value.divided_by(&fives, LITERAL_BITS.into()) };
    Number::rounded(exact, LITERAL_BITS)
}

pub fn exact_digits(float: &Float) -> (String, isize) {
    let (factor, tens) = decimal_unit(float.exponent);
    trimmed(&(&float.mantissa * factor).to_string(), tens)
}

/// The fewest digits that lie within half a unit of the last of `bits` bits.
pub fn shortest_digits(float: &Float, bits: usize) -> (String, isize) {
    if float.is_zero() {
        return Default::default();
    }
    let padding = bits + 1 - float.significant_bits();
    let halves = &float.mantissa << padding;
    // An even mantissa wins ties when read back, so its interval includes both ends.
    let closed = !halves.bit(1);
    let (half_unit, tens) = decimal_unit(float.exponent - padding as isize);
    let exact = halves * &half_unit;
    let (low, high) = (&exact - &half_unit, &exact + &half_unit);
    let inside = |candidate: &UBig| {
        (low < *candidate && *candidate < high)
            || (closed && (*candidate == low || *candidate == high))
    };

    // The multiples of `10^zeros` on either side of the exact value that are inside, nearest first.
    let nearest = |zeros: usize| {
        let step = UBig::from(10_u8).pow(zeros);
        let count = &exact / &step;
        let below = &count * &step;
        let twice_rest = (&exact - &below) << 1;
        let above_first = twice_rest > step || (twice_rest == step && count.bit(0));
        let above = &below + step;
        let order = if above_first { [above, below] } else { [below, above] };
        order.into_iter().find(inside)
    };
    let (mut best, mut fits, mut too_many) = (exact.clone(), 0, exact.bit_len() / 3 + 2);
    while too_many - fits > 1 {
        let zeros = fits.midpoint(too_many);
        match nearest(zeros) {
            Some(found) => (best, fits) = (found, zeros),
            None => too_many = zeros,
        }
    }
    trimmed(&best.to_string(), tens)
}

/// `0.digits × 10^point` without an exponent.
pub fn positional(digits: &str, point: isize) -> String {
    let zeros = |count: usize| "0".repeat(count);
    match usize::try_from(point) {
        _ if digits.is_empty() => "0".to_owned(),
        Ok(whole) if whole >= digits.len() => format!("{digits}{}", zeros(whole - digits.len())),
        Ok(whole @ 1..) => format!("{}.{}", &digits[..whole], &digits[whole..]),
        _ => format!("0.{}{digits}", zeros(point.unsigned_abs())),
    }
}

/// `2^exponent` as an integer and a power of ten.
fn decimal_unit(exponent: isize) -> (UBig, isize) {
    if exponent >= 0 {
        (UBig::ONE << exponent.unsigned_abs(), 0)
    } else {
        (UBig::from(5_u8).pow(exponent.unsigned_abs()), exponent)
    }
}

fn trimmed(integer: &str, tens: isize) -> (String, isize) {
    match integer.trim_end_matches('0') {
        "" => Default::default(),
        digits => (digits.to_owned(), integer.len() as isize + tens),
    }
}
