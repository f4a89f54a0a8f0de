FROM docker.io/library/busybox:stable
COPY www /www
RUN chmod +x /www/cgi-bin/echo
USER 65534
# A container's first process gets only the signals that it handles, and httpd handles none.
CMD trap exit TERM; httpd -f -v -h /www -p "$HOST:$PORT" & wait $!
