//! Powers that round as OpenTofu's do on x86-64. A more exact result would differ in its last
//! digit, and so show as a change in a state that OpenTofu wrote.

use std::f64::consts::LOG2_E;

/// The fraction of the exponent goes through a logarithm, and the whole part through squaring.
pub fn pow(base: f64, exponent: f64) -> f64 {
    if !base.is_finite() || base == 0.0 || exponent.abs() >= 2_f64.powi(63) {
        return base.powf(exponent);
    }
    let (whole, fraction) = match (exponent.abs().trunc(), exponent.abs().fract()) {
        (whole, fraction) if fraction > 0.5 => (whole as u64 + 1, fraction - 1.0),
        (whole, fraction) => (whole as u64, fraction),
    };
    let mut product = match (whole, fraction) {
        (0, 0.5) => base.sqrt(),
        (_, 0.0) => 1.0,
        _ => exp(fraction * libm::log(base)),
    };
    // Powers of two are counted apart, so that nothing overflows on the way.
    let (mut square, mut square_twos) = libm::frexp(base);
    let mut twos = 0;
    for bit in 0..u64::BITS - whole.leading_zeros() {
        if whole >> bit & 1 == 1 {
            product *= square;
            twos += square_twos;
        }
        let (next, carry) = libm::frexp(square * square);
        (square, square_twos) = (next, (square_twos * 2 + carry).clamp(-8192, 8192));
    }
    if exponent < 0.0 { libm::ldexp(product.recip(), -twos) } else { libm::ldexp(product, twos) }
}

/// A Taylor series on a sixteenth of what is left beyond a power of two, squared four times.
fn exp(power: f64) -> f64 {
    const LN_2_HIGH: f64 = 0.693_147_180_559_663;
    const LN_2_LOW: f64 = 2.823_529_056_303_157_7e-13;
    let twos = (power * LOG2_E).round_ties_even();
    let small = (-twos).mul_add(LN_2_LOW, (-twos).mul_add(LN_2_HIGH, power)) / 16.0;
    let factorials = [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0];
    let series = factorials.iter().fold(1.0 / 40320.0, |sum, term| small.mul_add(sum, 1.0 / term));
    let less_one = (0..3).fold(series * small, |less_one, _| less_one * (less_one + 2.0));
    libm::ldexp(less_one.mul_add(less_one + 2.0, 1.0), twos as i32)
}
