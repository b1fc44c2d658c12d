//! Character sets by their IANA names. The web's labels, which `encoding_rs` knows, mean other
//! sets in places: there `latin1` is Windows-1252.

use encoding_rs::{self as rs, Encoding};

use Charset::{Latin, Listed, MarkedUtf16, Narrow, Utf16, Wide};

#[derive(Clone, Copy)]
pub enum Charset {
    Utf16 {
        little: bool,
    },
    /// Big-endian, unless a byte order mark says otherwise.
    MarkedUtf16,
    /// One byte a character, without the control codes that the web fills gaps with.
    Narrow(&'static Encoding),
    /// Control codes up to 0x9F, and this encoding from there.
    Latin(&'static Encoding),
    /// ASCII, then these characters.
    Listed(&'static str),
    Wide(&'static Encoding),
}

#[rustfmt::skip]
static NAMES: &[(&str, Charset)] = &[
    ("utf-8 csutf8", Wide(rs::UTF_8)),
    ("utf-16 csutf16", MarkedUtf16),
    ("utf-16be csutf16be", Utf16 { little: false }),
    ("utf-16le csutf16le", Utf16 { little: true }),
    ("us-ascii iso-ir-6 ansi_x3.4-1968 ansi_x3.4-1986 iso_646.irv:1991 \
      iso646-us us ibm367 cp367 csascii", Listed("")),
    ("iso-8859-1 iso_8859-1 iso_8859-1:1987 iso-ir-100 latin1 l1 ibm819 \
      cp819 csisolatin1", Latin(rs::WINDOWS_1252)),
    ("iso-8859-9 iso_8859-9 iso_8859-9:1989 iso-ir-148 latin5 l5 \
      csisolatin5", Latin(rs::WINDOWS_1254)),
    ("iso-8859-2 iso_8859-2 iso_8859-2:1987 iso-ir-101 latin2 l2 \
      csisolatin2", Narrow(rs::ISO_8859_2)),
    ("iso-8859-3 iso_8859-3 iso_8859-3:1988 iso-ir-109 latin3 l3 \
      csisolatin3", Narrow(rs::ISO_8859_3)),
    ("iso-8859-4 iso_8859-4 iso_8859-4:1988 iso-ir-110 latin4 l4 \
      csisolatin4", Narrow(rs::ISO_8859_4)),
    ("iso-8859-5 iso_8859-5 iso_8859-5:1988 iso-ir-144 cyrillic \
      csisolatincyrillic", Narrow(rs::ISO_8859_5)),
    ("iso-8859-6 iso_8859-6 iso_8859-6:1987 iso-ir-127 ecma-114 asmo-708 \
      arabic csisolatinarabic iso-8859-6-e iso_8859-6-e csiso88596e \
      iso-8859-6-i iso_8859-6-i csiso88596i", Narrow(rs::ISO_8859_6)),
    ("iso-8859-7 iso_8859-7 iso_8859-7:1987 iso-ir-126 elot_928 ecma-118 \
      greek greek8 csisolatingreek", Narrow(rs::ISO_8859_7)),
    ("iso-8859-8 iso_8859-8 iso_8859-8:1988 iso-ir-138 hebrew \
      csisolatinhebrew iso-8859-8-e iso_8859-8-e csiso88598e \
      iso-8859-8-i iso_8859-8-i csiso88598i", Narrow(rs::ISO_8859_8)),
    ("iso-8859-10 iso_8859-10:1992 iso-ir-157 latin6 l6 csisolatin6", Narrow(rs::ISO_8859_10)),
    ("iso-8859-13 csiso885913", Narrow(rs::ISO_8859_13)),
    ("iso-8859-14 iso_8859-14 iso_8859-14:1998 iso-ir-199 latin8 l8 \
      iso-celtic csiso885914", Narrow(rs::ISO_8859_14)),
    ("iso-8859-15 iso_8859-15 latin-9 csiso885915", Narrow(rs::ISO_8859_15)),
    ("iso-8859-16 iso_8859-16 iso_8859-16:2001 iso-ir-226 latin10 l10 \
      csiso885916", Narrow(rs::ISO_8859_16)),
    ("windows-874 cswindows874", Narrow(rs::WINDOWS_874)),
    ("windows-1250 cswindows1250", Narrow(rs::WINDOWS_1250)),
    ("windows-1251 cswindows1251", Narrow(rs::WINDOWS_1251)),
    ("windows-1252 cswindows1252", Narrow(rs::WINDOWS_1252)),
    ("windows-1253 cswindows1253", Narrow(rs::WINDOWS_1253)),
    ("windows-1254 cswindows1254", Narrow(rs::WINDOWS_1254)),
    ("windows-1255 cswindows1255", Narrow(rs::WINDOWS_1255)),
    ("windows-1256 cswindows1256", Narrow(rs::WINDOWS_1256)),
    ("windows-1257 cswindows1257", Narrow(rs::WINDOWS_1257)),
    ("windows-1258 cswindows1258", Narrow(rs::WINDOWS_1258)),
    ("koi8-r cskoi8r", Narrow(rs::KOI8_R)),
    ("koi8-u cskoi8u", Narrow(rs::KOI8_U)),
    ("macintosh mac csmacintosh", Narrow(rs::MACINTOSH)),
    ("ibm866 cp866 866 csibm866", Narrow(rs::IBM866)),
    ("cp437 437 cspc8codepage437 ibm437", Listed(CP437)),
    ("ibm850 cp850 850 cspc850multilingual", Listed(CP850)),
    ("ibm852 cp852 852 cspcp852", Listed(CP852)),
    ("ibm855 cp855 855 csibm855", Listed(CP855)),
    ("ibm00858 ccsid00858 cp00858 pc-multilingual-850+euro csibm00858", Listed(CP858)),
    ("ibm860 cp860 860 csibm860", Listed(CP860)),
    ("ibm862 cp862 862 cspc862latinhebrew", Listed(CP862)),
    ("ibm863 cp863 863 csibm863", Listed(CP863)),
    ("ibm865 cp865 865 csibm865", Listed(CP865)),
    ("shift_jis ms_kanji csshiftjis", Wide(rs::SHIFT_JIS)),
    ("euc-jp cseucpkdfmtjapanese \
      extended_unix_code_packed_format_for_japanese", Wide(rs::EUC_JP)),
    ("iso-2022-jp csiso2022jp", Wide(rs::ISO_2022_JP)),
    ("euc-kr cseuckr", Wide(rs::EUC_KR)),
    ("gbk cp936 ms936 windows-936 csgbk", Wide(rs::GBK)),
    ("gb18030 csgb18030", Wide(rs::GB18030)),
    ("big5 csbig5", Wide(rs::BIG5)),
];

const CP437: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
    └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP850: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐\
    └┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·\
    ¹³²■\u{a0}";
const CP852: &str = "\
    ÇüéâäůćçłëŐőîŹÄĆÉĹĺôöĽľŚśÖÜŤťŁ×čáíóúĄąŽžĘę¬źČş«»░▒▓│┤ÁÂĚŞ╣║╗╝Żż┐\
    └┴┬├─┼Ăă╚╔╩╦╠═╬¤đĐĎËďŇÍÎě┘┌█▄ŢŮ▀ÓßÔŃńňŠšŔÚŕŰýÝţ´\u{ad}˝˛ˇ˘§÷¸°¨˙\
    űŘř■\u{a0}";
const CP855: &str = "\
    ђЂѓЃёЁєЄѕЅіІїЇјЈљЉњЊћЋќЌўЎџЏюЮъЪаАбБцЦдДеЕфФгГ«»░▒▓│┤хХиИ╣║╗╝йЙ┐\
    └┴┬├─┼кК╚╔╩╦╠═╬¤лЛмМнНоОп┘┌█▄Пя▀ЯрРсСтТуУжЖвВьЬ№\u{ad}ыЫзЗшШэЭщЩ\
    чЧ§■\u{a0}";
const CP858: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒáíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐\
    └┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈ€ÍÎÏ┘┌█▄¦Ì▀ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·\
    ¹³²■\u{a0}";
const CP860: &str = "\
    ÇüéâãàÁçêÊèÍÔìÃÂÉÀÈôõòÚùÌÕÜ¢£Ù₧ÓáíóúñÑªº¿Ò¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
    └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP862: &str = "\
    \u{5d0}\u{5d1}\u{5d2}\u{5d3}\u{5d4}\u{5d5}\u{5d6}\u{5d7}\u{5d8}\u{5d9}\
    \u{5da}\u{5db}\u{5dc}\u{5dd}\u{5de}\u{5df}\u{5e0}\u{5e1}\u{5e2}\u{5e3}\
    \u{5e4}\u{5e5}\u{5e6}\u{5e7}\u{5e8}\u{5e9}\u{5ea}¢£¥₧ƒáíóúñÑªº¿⌐\
    ¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘ\
    Ωδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP863: &str = "\
    ÇüéâÂà¶çêëèïî‗À§ÉÈÊôËÏûù¤ÔÜ¢£ÙÛƒ¦´óú¨¸³¯Î⌐¬½¼¾«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
    └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";
const CP865: &str = "\
    ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø₧ƒáíóúñÑªº¿⌐¬½¼¡«¤░▒▓│┤╡╢╖╕╣║╗╝╜╛┐\
    └┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}";

/// The names of the sets that OpenTofu has and aplomb lacks.
const LACKING: &str = "\
    ibm037 cp037 ebcdic-cp-us ebcdic-cp-ca ebcdic-cp-wt ebcdic-cp-nl csibm037 ibm1047 ibm-1047 \
    csibm1047 ibm01140 ccsid01140 cp01140 ebcdic-us-37+euro csibm01140 hz-gb-2312";

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known.eq_ignore_ascii_case(name.trim()))
}

impl Charset {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(names, _)| is_among(name, names)).map(|(_, charset)| *charset)
    }

    pub fn is_lacking(name: &str) -> bool {
        is_among(name, LACKING)
    }

    /// `None` if the set lacks one of the characters.
    pub fn encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Utf16 { little } => {
                let bytes = if little { u16::to_le_bytes } else { u16::to_be_bytes };
                Some(text.encode_utf16().flat_map(bytes).collect())
            }
            MarkedUtf16 => Utf16 { little: false }.encode(&format!("\u{feff}{text}")),
            Wide(encoding) => {
                // The web's encoders put a look-alike in place of some characters, such as `¥`.
                let bytes = encoding.encode(text).0;
                (encoding.decode_without_bom_handling(&bytes).0 == text).then(|| bytes.into_owned())
            }
            Narrow(_) | Latin(_) | Listed(_) => {
                let table = Vec::from_iter((0..=u8::MAX).map(|byte| self.letter(byte)));
                let byte = |letter| table.iter().position(|known| *known == Some(letter));
                text.chars().map(|letter| byte(letter)?.try_into().ok()).collect()
            }
        }
    }

    /// `None` if the bytes are no text in the set. A replacement character counts as such a fault.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        let text: String = match (self, bytes) {
            (Utf16 { little }, _) => {
                return Wide(if little { rs::UTF_16LE } else { rs::UTF_16BE }).decode(bytes);
            }
            (MarkedUtf16, [0xff, 0xfe, rest @ ..]) => return Wide(rs::UTF_16LE).decode(rest),
            (MarkedUtf16, [0xfe, 0xff, rest @ ..] | rest) => {
                return Wide(rs::UTF_16BE).decode(rest);
            }
            (Wide(encoding), _) => encoding.decode_without_bom_handling(bytes).0.into_owned(),
            _ => bytes.iter().map(|byte| self.letter(*byte)).collect::<Option<_>>()?,
        };
        (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(text)
    }

    fn letter(self, byte: u8) -> Option<char> {
        match (self, byte) {
            (_, ..0x80) | (Latin(_), ..0xa0) => Some(byte.into()),
            (Listed(upper), _) => upper.chars().nth(usize::from(byte - 0x80)),
            (Narrow(encoding) | Latin(encoding), _) => encoding
                .decode_without_bom_handling_and_without_replacement(&[byte])
                .and_then(|text| text.chars().find(|letter| !letter.is_control())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_of_a_single_byte_set_comes_back_as_its_byte() {
        for (names, charset) in NAMES {
            if let Listed(upper) = charset {
                assert!(matches!(upper.chars().count(), 0 | 128), "{names}");
            }
            for byte in
                (0..=u8::MAX).filter(|_| matches!(charset, Narrow(_) | Latin(_) | Listed(_)))
            {
                let again = charset.decode(&[byte]).map(|text| charset.encode(&text));
                assert!(again.is_none_or(|bytes| bytes == Some(vec![byte])), "{names}: {byte}");
            }
        }
    }
}
