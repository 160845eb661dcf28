//! Serves a few pages that are made beforehand, so that no request causes work on a broker.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::signals::TICK;

const WORKERS: usize = 8;
const REQUEST_MAX_BYTES: usize = 16 << 10;
const HEADERS_MAX: usize = 64;
/// For a whole exchange, so that a slow client cannot keep a worker.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Page {
    pub path: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub struct Server(Arc<Mutex<Arc<[Page]>>>);

impl Server {
    /// Its threads end with the process.
    pub fn start(listener: TcpListener, pages: Vec<Page>) -> io::Result<Server> {
        let server = Server(Arc::new(Mutex::new(pages.into())));
        for _ in 0..WORKERS {
            let (server, listener) = (server.clone(), listener.try_clone()?);
            thread::Builder::new().name("ullage-http".into()).spawn(move || {
                for connection in listener.incoming() {
                    match connection {
                        Ok(stream) => drop(server.answer(stream)),
                        // Out of descriptors, most likely.
                        Err(_) => thread::sleep(TICK),
                    }
                }
            })?;
        }
        Ok(server)
    }

    pub fn publish(&self, pages: Vec<Page>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = pages.into();
    }

    fn answer(&self, stream: TcpStream) -> io::Result<()> {
        let mut client = Client { stream, deadline: Instant::now() + PATIENCE };
        let request = client.read_request()?;
        let pages = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let refusal = |status| (status, "text/plain", &b"GET /metrics or /json\n"[..]);
        let (status, content_type, body) = match &request {
            None => refusal("400 Bad Request"),
            Some((method, _)) if method != "GET" && method != "HEAD" => refusal("405 Method Not Allowed"),
            Some((_, target)) => {
                match pages.iter().find(|page| target.split('?').next() == Some(page.path)) {
                    Some(page) => ("200 OK", page.content_type, &page.body[..]),
                    None => refusal("404 Not Found"),
                }
            }
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Connection: close\r\n\r\n",
            body.len()
        );
        let body = if request.is_some_and(|(method, _)| method == "HEAD") { &[] } else { body };
        client.write_all(&[head.as_bytes(), body].concat())
    }
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
}

impl Client {
    /// The method and the target, or none if it is not HTTP.
    fn read_request(&mut self) -> io::Result<Option<(String, String)>> {
        let (mut buffer, mut len) = ([0; REQUEST_MAX_BYTES], 0);
        loop {
            self.stream.set_read_timeout(self.time_left()?)?;
            match self.stream.read(&mut buffer[len..])? {
                0 => return Ok(None),
                count => len += count,
            }
            let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&buffer[..len]) {
                Ok(httparse::Status::Partial) if len < buffer.len() => {}
                Ok(httparse::Status::Complete(_)) => {
                    return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
                }
                _ => return Ok(None),
            }
        }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        self.deadline.checked_duration_since(Instant::now()).map(Some).ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Write for Client {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
