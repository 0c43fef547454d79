//! A server that speaks just enough of Kafka's protocol to hear a client's login, and refuses it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, RequestHeader, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable};
use pawl_waiting::PATIENCE;

const AUTHENTICATION_FAILED: i16 = 58;

/// Takes one login, with no TLS.
#[derive(Debug)]
pub struct LoginDesk {
    /// Where clients connect.
    pub address: SocketAddr,
    heard: Receiver<(String, String)>,
}

impl LoginDesk {
    /// Listens on a free port.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (sender, heard)) = (listener.local_addr().unwrap(), mpsc::channel());
        thread::spawn(move || {
            listener.incoming().find_map(|client| hear(client.ok()?).ok()).map(|login| sender.send(login))
        });
        Self { address, heard }
    }

    /// The mechanism, and the client's first message.
    pub fn login(self) -> (String, String) {
        self.heard.recv_timeout(PATIENCE).expect("a client logs in")
    }
}

fn hear(mut client: TcpStream) -> io::Result<(String, String)> {
    let offer = |key: ApiKey| ApiVersion::default().with_api_key(key as i16).with_max_version(1);
    let offers = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate, ApiKey::Metadata].map(offer);
    let (header, _) = receive(&mut client, 2)?;
    answer(&mut client, &header, &ApiVersionsResponse::default().with_api_keys(offers.into()))?;

    let (header, mut body) = receive(&mut client, 1)?;
    let mechanism = SaslHandshakeRequest::decode(&mut body, header.request_api_version).unwrap().mechanism;
    answer(&mut client, &header, &SaslHandshakeResponse::default().with_mechanisms(vec![mechanism.clone()]))?;

    let (header, mut body) = receive(&mut client, 1)?;
    let message = SaslAuthenticateRequest::decode(&mut body, header.request_api_version).unwrap().auth_bytes;
    answer(
        &mut client,
        &header,
        &SaslAuthenticateResponse::default().with_error_code(AUTHENTICATION_FAILED),
    )?;
    Ok((mechanism.to_string(), String::from_utf8_lossy(&message).into()))
}

fn receive(client: &mut TcpStream, header_version: i16) -> io::Result<(RequestHeader, Bytes)> {
    let mut length = [0; 4];
    client.read_exact(&mut length)?;
    let mut request = vec![0; u32::from_be_bytes(length) as usize];
    client.read_exact(&mut request)?;
    let mut request = Bytes::from(request);
    Ok((RequestHeader::decode(&mut request, header_version).unwrap(), request))
}

fn answer(client: &mut TcpStream, to: &RequestHeader, response: &impl Encodable) -> io::Result<()> {
    let mut body = to.correlation_id.to_be_bytes().to_vec();
    response.encode(&mut body, to.request_api_version).unwrap();
    client.write_all(&[&(body.len() as u32).to_be_bytes()[..], &body].concat())
}
