//! A proxy in front of corelog that spoils one kind of response, to plant faults.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::spawn;

use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::fixture::Broker;

/// A broker whose every client goes through `spoil`.
pub fn spoiled_broker<R: Request + 'static>(spoil: fn(&mut R::Response)) -> Broker {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = listener.local_addr().unwrap().to_string();
    let mut broker = Broker::configured(Some(&proxy), &[]);
    let real = std::mem::replace(&mut broker.address, proxy);
    spawn(move || -> io::Result<()> {
        loop {
            relay::<R>(listener.accept()?.0, TcpStream::connect(&real)?, spoil)?;
        }
    });
    broker
}

fn relay<R: Request + 'static>(
    client: TcpStream,
    broker: TcpStream,
    spoil: fn(&mut R::Response),
) -> io::Result<()> {
    let (asked, requests) = mpsc::channel();
    let (from_client, to_broker) = (client.try_clone()?, broker.try_clone()?);
    spawn(move || {
        forward(from_client, to_broker, |frame| {
            let [key, version] = [0, 2].map(|at| i16::from_be_bytes([frame[at], frame[at + 1]]));
            asked.send((key, version)).ok();
        })
    });
    spawn(move || {
        forward(broker, client, |frame| {
            let (key, version) = requests.recv().unwrap();
            if key == R::KEY {
                let tagged_fields = R::Response::header_version(version) as usize;
                let body = frame.split_off(size_of::<i32>() + tagged_fields);
                let mut response = R::Response::decode(&mut &body[..], version).unwrap();
                spoil(&mut response);
                response.encode(frame, version).unwrap();
            }
        })
    });
    Ok(())
}

fn forward(
    mut from: TcpStream,
    mut to: TcpStream,
    mut edit: impl FnMut(&mut Vec<u8>),
) -> io::Result<()> {
    loop {
        let mut size = [0; 4];
        from.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        from.read_exact(&mut frame)?;
        edit(&mut frame);
        to.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?;
    }
}
