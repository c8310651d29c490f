# A fedcomm hub. Build it from the repository's root; docs/hub.md runs it.
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
# Without CUDA the command is one static file.
RUN CGO_ENABLED=0 go build -tags nocuda -o /out/fedcomm ./cmd/fedcomm

FROM scratch
COPY --from=build /out/fedcomm /fedcomm
USER 65532:65532
EXPOSE 9091 9092
ENTRYPOINT ["/fedcomm"]
CMD ["hub", "--roster", "/etc/fedcomm/roster.json", "--key", "/etc/fedcomm/hub.key", "--listen", ":9091", "--status", ":9092"]
