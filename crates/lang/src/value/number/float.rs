//! Finite binary fractions. Operations are exact, and the caller rounds once.

use std::cmp::Ordering;

use dashu_int::ops::{BitTest, DivRem};
use dashu_int::{IBig, Sign, UBig};

/// Bounds the memory and time that one operation can take.
pub const MAX_EXPONENT: isize = 500_000;

/// `mantissa × 2^exponent`. The mantissa is odd, or it and the exponent are both zero.
#[derive(Clone)]
pub struct Float {
    pub negative: bool,
    pub mantissa: UBig,
    pub exponent: isize,
}

impl Float {
    pub fn new(negative: bool, mantissa: UBig, exponent: isize) -> Self {
        match mantissa.trailing_zeros() {
            Some(zeros) => {
                Self { negative, mantissa: mantissa >> zeros, exponent: exponent + zeros as isize }
            }
            None => Self::zero(negative),
        }
    }

    pub fn zero(negative: bool) -> Self {
        Self { negative, mantissa: UBig::ZERO, exponent: 0 }
    }

    pub fn from_integer(value: IBig) -> Self {
        let (sign, magnitude) = value.into_parts();
        Self::new(sign == Sign::Negative, magnitude, 0)
    }

    pub fn from_f64(value: f64) -> Self {
        let fraction = value.to_bits() & ((1 << 52) - 1);
        let (mantissa, exponent) = match (value.to_bits() >> 52) & 0x7ff {
            0 => (fraction, -1074),
            biased => (fraction | 1 << 52, biased as isize - 1075),
        };
        Self::new(value.is_sign_negative(), mantissa.into(), exponent)
    }

    pub fn is_zero(&self) -> bool {
        self.mantissa.is_zero()
    }

    pub fn is_integer(&self) -> bool {
        self.exponent >= 0
    }

    pub fn in_range(&self) -> bool {
        self.exponent.abs() <= MAX_EXPONENT
    }

    pub fn significant_bits(&self) -> usize {
        self.mantissa.bit_len()
    }

    /// The position of the highest bit, counted from the binary point.
    pub fn magnitude_bits(&self) -> isize {
        self.significant_bits() as isize + self.exponent
    }

    pub fn sign(&self) -> Ordering {
        match (self.is_zero(), self.negative) {
            (true, _) => Ordering::Equal,
            (_, true) => Ordering::Less,
            (_, false) => Ordering::Greater,
        }
    }

    /// `None` for negative zero too, which an integer cannot hold.
    pub fn to_i64(&self) -> Option<i64> {
        let fits = self.is_integer() && self.magnitude_bits() <= 64;
        if !fits || (self.is_zero() && self.negative) {
            return None;
        }
        self.truncated().try_into().ok()
    }

    pub fn to_f64(&self) -> f64 {
        // Below the normal range a double has fewer bits.
        let bits = (self.magnitude_bits() + 1074).clamp(0, 53) as usize;
        let near = self.clone().round(bits);
        let exponent = near.exponent.clamp(-2000, 2000) as i32;
        // Two steps, because 2^exponent alone may be out of a double's range.
        let scale = |power: i32| 2_f64.powi(power);
        let size =
            near.mantissa.to_f64().value() * scale(exponent / 2) * scale(exponent - exponent / 2);
        if self.negative { -size } else { size }
    }

    pub fn truncated(&self) -> IBig {
        self.scaled_to(0)
    }

    /// The signed count of `2^exponent` units, towards zero.
    fn scaled_to(&self, exponent: isize) -> IBig {
        let shift = self.exponent - exponent;
        let magnitude = if shift >= 0 {
            &self.mantissa << shift.unsigned_abs()
        } else {
            &self.mantissa >> shift.unsigned_abs()
        };
        IBig::from_parts(if self.negative { Sign::Negative } else { Sign::Positive }, magnitude)
    }

    /// Rounds to `bits` significant bits, ties to even.
    pub fn round(self, bits: usize) -> Self {
        let excess = self.significant_bits().saturating_sub(bits);
        if excess == 0 {
            return self;
        }
        let kept = &self.mantissa >> excess;
        // The mantissa is odd, so only a single dropped bit can be an exact tie.
        let up = self.mantissa.bit(excess - 1) && (excess > 1 || kept.bit(0));
        Self::new(self.negative, kept + u8::from(up), self.exponent + excess as isize)
    }

    pub fn negated(mut self) -> Self {
        self.negative = !self.negative;
        self
    }

    pub fn plus(&self, other: &Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let (sign, sum) = (self.scaled_to(exponent) + other.scaled_to(exponent)).into_parts();
        Self::new(sign == Sign::Negative || (self.negative && other.negative), sum, exponent)
    }

    pub fn times(&self, other: &Self) -> Self {
        let mantissa = &self.mantissa * &other.mantissa;
        Self::new(self.negative != other.negative, mantissa, self.exponent + other.exponent)
    }

    /// A quotient that rounds to `bits` as the exact one would. `other` is not zero.
    pub fn divided_by(&self, other: &Self, bits: usize) -> Self {
        let shift = (bits + 2 + other.significant_bits()).saturating_sub(self.significant_bits());
        let (quotient, remainder) = (&self.mantissa << shift).div_rem(&other.mantissa);
        let with_sticky_bit = (quotient << 1) + u8::from(!remainder.is_zero());
        let exponent = self.exponent - other.exponent - shift as isize - 1;
        Self::new(self.negative != other.negative, with_sticky_bit, exponent)
    }
}
