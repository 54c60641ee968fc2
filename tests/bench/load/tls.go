package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"os"
)

var (
	authority = flag.String("authority", "", "a PEM file with the certificate to trust; it turns TLS on")
	keyStore  = flag.String("key-store", "", "a PEM file with the client's key and certificate")
)

// tlsConfig is nil for plaintext.
func tlsConfig() *tls.Config {
	if *authority == "" {
		return nil
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM(must(os.ReadFile(*authority))) {
		log.Fatalf("%s has no certificate", *authority)
	}
	own := must(tls.LoadX509KeyPair(*keyStore, *keyStore))
	return &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{own}}
}
