//! Single requests to any Kafka broker, with no client in between to retry them or to hide their answers.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

/// Converts to any of the protocol's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// One plaintext connection. An error means that the broker closed it, stayed silent or answered nonsense.
#[derive(Debug)]
pub struct Connection {
    stream: TcpStream,
    last_correlation_id: i32,
}

impl Connection {
    /// Connects to `host:port`.
    pub fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(pawl_waiting::PATIENCE))?;
        Ok(Self { stream, last_correlation_id: 0 })
    }

    /// Sends a request and waits for its response.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(version, request)?;
        self.receive(version)
    }

    /// Sends a request without waiting.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.send_labelled(version, version, request)
    }

    /// Sends a request in the layout of one version, under the number of another.
    pub fn send_labelled<R: Request>(&mut self, label: i16, layout: i16, request: &R) -> io::Result<()> {
        self.last_correlation_id += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(label)
            .with_correlation_id(self.last_correlation_id)
            .with_client_id(Some(text("pawl-tests")));
        let mut frame = Vec::new();
        header.encode(&mut frame, R::header_version(layout)).expect("every header can be encoded");
        request.encode(&mut frame, layout).expect("the request uses only fields of its version");
        let length = u32::try_from(frame.len()).expect("the request is under 4 GiB");
        self.stream.write_all(&[&length.to_be_bytes(), &frame[..]].concat())
    }

    /// Waits for the next response, which must be that to the request sent last.
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> io::Result<R> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame)?;

        let mut frame = Bytes::from(frame);
        let header =
            ResponseHeader::decode(&mut frame, R::header_version(version)).map_err(io::Error::other)?;
        if header.correlation_id != self.last_correlation_id {
            return Err(io::Error::other("the response is to another request"));
        }
        let response = R::decode(&mut frame, version).map_err(io::Error::other)?;
        if !frame.is_empty() {
            return Err(io::Error::other("the response has bytes after its end"));
        }
        Ok(response)
    }
}
