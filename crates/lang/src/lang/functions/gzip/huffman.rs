//! Prefix codes of limited length, in the canonical form of RFC 1951.

pub struct Code {
    /// For each symbol. Zero for one that is not used.
    pub lengths: Vec<u8>,
    /// With the first bit lowest.
    pub words: Vec<u16>,
}

impl Code {
    pub fn with_lengths(lengths: Vec<u8>) -> Self {
        let mut words = vec![0; lengths.len()];
        let mut next = 0_u32;
        for length in 1..=15 {
            for (word, _) in words.iter_mut().zip(&lengths).filter(|(_, own)| **own == length) {
                *word = (next.reverse_bits() >> (32 - length)) as u16;
                next += 1;
            }
            next <<= 1;
        }
        Self { lengths, words }
    }

    /// The best code by package-merge. How it breaks ties shapes the output: a package goes before
    /// a symbol of its weight, and of two equally common symbols the lower gets the longer word.
    pub fn fitting(counts: &[usize], max_length: usize) -> Self {
        let mut symbols = Vec::from_iter((0..counts.len()).filter(|symbol| counts[*symbol] > 0));
        symbols.sort_by_key(|symbol| counts[*symbol]);
        let mut lengths = vec![0; counts.len()];
        if let [only] = symbols[..] {
            lengths[only] = 1;
        }
        // Each level lists weights, and whether each is a symbol's.
        let mut levels: Vec<Vec<(usize, bool)>> = Vec::new();
        for _ in 0..max_length.min(symbols.len().saturating_sub(1)) {
            let below = levels.last().map_or(&[][..], Vec::as_slice);
            let packages = below.as_chunks().0.iter().map(|[a, b]| (a.0 + b.0, false));
            let leaves = symbols.iter().map(|symbol| (counts[*symbol], true));
            let mut level = Vec::from_iter(packages.chain(leaves));
            level.sort_unstable();
            levels.push(level);
        }
        let mut taken = 2 * symbols.len().saturating_sub(1);
        for level in levels.iter().rev() {
            let leaves = level.iter().take(taken).filter(|(_, is_symbol)| *is_symbol).count();
            symbols.iter().take(leaves).for_each(|symbol| lengths[*symbol] += 1);
            taken = 2 * (taken - leaves);
        }
        Self::with_lengths(lengths)
    }

    /// The bits that symbols with these counts take.
    pub fn cost(&self, counts: &[usize]) -> usize {
        counts.iter().zip(&self.lengths).map(|(count, length)| count * usize::from(*length)).sum()
    }
}
