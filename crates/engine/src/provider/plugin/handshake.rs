//! What a plugin is told when it starts, and the line that it answers with.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::wire::Protocol;

const VARIABLES: [(&str, &str); 2] = [
    ("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"),
    ("PLUGIN_PROTOCOL_VERSIONS", "5,6"),
];

#[derive(Debug, PartialEq)]
pub struct Handshake {
    pub protocol: Protocol,
    pub socket: String,
    /// In DER. With one, the plugin speaks TLS.
    pub certificate: Option<Vec<u8>>,
}

/// With a `client` certificate, the plugin serves no other client.
pub fn invite(command: &mut Command, socket_folder: &Path, client: Option<&str>) {
    command.envs(VARIABLES).env("PLUGIN_UNIX_SOCKET_DIR", socket_folder);
    command.env_remove("PLUGIN_CLIENT_CERT").env_remove("PLUGIN_MULTIPLEX_GRPC");
    command.envs(client.map(|certificate| ("PLUGIN_CLIENT_CERT", certificate)));
}

/// The error says what is wrong with the program.
pub fn parse(line: &str) -> Result<Handshake, String> {
    let line = line.trim();
    let ["1", version, network, socket, ref rest @ ..] = line.split('|').collect::<Vec<_>>()[..]
    else {
        return Err(format!("it is not a provider plugin: its first line of output is {line:?}"));
    };
    let protocol = match version {
        "5" => Protocol::Five,
        "6" => Protocol::Six,
        _ => return Err(format!("it speaks plugin protocol {version}, and only 5 and 6 will do")),
    };
    let certificate = match (network, rest) {
        ("unix", ["grpc"] | ["grpc", "", ..]) => None,
        ("unix", ["grpc", text, ..]) => {
            Some(STANDARD_NO_PAD.decode(text).map_err(|_| "its certificate is not base64")?)
        }
        _ => return Err("it does not offer gRPC on a Unix socket".into()),
    };
    Ok(Handshake { protocol, socket: socket.into(), certificate })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_grpc_on_a_unix_socket_in_protocol_5_or_6_is_accepted() {
        let socket = |protocol| Ok(Handshake { protocol, socket: "/s".into(), certificate: None });
        assert_eq!(parse("1|5|unix|/s|grpc\n"), socket(Protocol::Five));
        assert_eq!(parse("1|6|unix|/s|grpc|\n"), socket(Protocol::Six));
        assert_eq!(parse("1|5|unix|/s|grpc|YQ").unwrap().certificate, Some(b"a".into()));
        let table = [
            ("usage: tool", "not a provider plugin"),
            ("1|4|unix|/s|netrpc", "protocol 4"),
            ("1|5|tcp|127.0.0.1:1|grpc", "Unix socket"),
            ("1|5|unix|/s|grpc|?", "not base64"),
        ];
        for (line, expected) in table {
            assert!(parse(line).unwrap_err().contains(expected), "{line}");
        }
    }
}
