"""Ends a Python that reaches for the network. Clients catch exceptions, so raising one would go unnoticed."""

import os
import socket
import sys
import traceback


def _refuse_network(event, arguments):
    is_look_up = event in ("socket.getaddrinfo", "socket.gethostbyname")
    is_contact = event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    if is_look_up or is_contact:
        traceback.print_stack()
        print(f"this process may not use the network: {event}{arguments}", file=sys.stderr, flush=True)
        os._exit(70)


sys.addaudithook(_refuse_network)
