"""A DNS server on the loopback, so that no test asks a real one."""

import socketserver
import threading

import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset

from tests.support.ports import free_tcp_and_udp_port


class DnsServer:
    """Answers over UDP and TCP from the records that a test adds. A name may begin with `*.`."""

    def __init__(self):
        self.port, self._udp_socket = free_tcp_and_udp_port()
        self.address = f"127.0.0.1:{self.port}"  # For SHIPONCE_DNS_SERVERS.
        self.is_failing = False
        self._records = {}

    def add(self, name, record_type, value):
        text = {"TXT": f'"{value}"', "CNAME": f"{value}."}.get(record_type, value)
        self._records.setdefault((name, record_type), []).append(text)

    def __enter__(self):
        answer = self._answer

        class Udp(socketserver.BaseRequestHandler):
            def handle(self):
                data, connection = self.request
                connection.sendto(answer(dns.message.from_wire(data)).to_wire(), self.client_address)

        class Tcp(socketserver.BaseRequestHandler):
            def handle(self):
                dns.query.send_tcp(self.request, answer(dns.query.receive_tcp(self.request)[0]))

        address = ("127.0.0.1", self.port)
        udp = socketserver.UDPServer(address, Udp, bind_and_activate=False)
        udp.socket.close()
        udp.socket = self._udp_socket
        self._servers = [udp, socketserver.ThreadingTCPServer(address, Tcp)]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _answer(self, query):
        response = dns.message.make_response(query)
        if self.is_failing:
            response.set_rcode(dns.rcode.SERVFAIL)
            return response
        name = query.question[0].name.to_text(omit_final_dot=True).lower()
        record_type = dns.rdatatype.to_text(query.question[0].rdtype)
        if aliases := self._find(name, "CNAME"):
            response.answer.append(dns.rrset.from_text_list(f"{name}.", 0, "IN", "CNAME", aliases))
            name = aliases[0].removesuffix(".")
        if record_type != "CNAME" and (values := self._find(name, record_type)):
            response.answer.append(dns.rrset.from_text_list(f"{name}.", 0, "IN", record_type, values))
        return response

    def _find(self, name, record_type):
        wildcard = f"*.{name.partition('.')[2]}"
        return self._records.get((name, record_type)) or self._records.get((wildcard, record_type))
