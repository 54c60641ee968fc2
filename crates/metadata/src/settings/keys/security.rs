//! ACLs, TLS and SASL.

use super::prelude::*;

declare! {
    // ACLs.
    AUTHORIZER: String = "authorizer.class.name", Text,
        "With org.apache.kafka.metadata.authorizer.StandardAuthorizer, the node enforces ACLs. \
         Without it, everyone may do everything. Set it on every broker and controller.";
    SUPER_USERS: String = "super.users", Text,
        "The principals that may do everything, such as User:admin;User:node. The controllers' \
         own must be among them.";
    ALLOW_IF_NO_ACL: bool = "allow.everyone.if.no.acl.found", Boolean,
        "Whether everyone may use a resource that no ACL names."
        .default("false");

    // TLS. The values are checked by the listeners and connections that use them.
    SSL_KEYSTORE_TYPE: String = "ssl.keystore.type", Text,
        "JKS, PKCS12 or PEM. A file's format is recognised by its content."
        .default("JKS")
        .per_listener();
    SSL_KEYSTORE_LOCATION: String = "ssl.keystore.location", Text,
        "The file with the node's private key and certificate chain. It is read again when it \
         changes."
        .per_listener();
    SSL_KEYSTORE_PASSWORD: String = "ssl.keystore.password", Password,
        "The password of a JKS or PKCS12 key store."
        .per_listener();
    SSL_KEY_PASSWORD: String = "ssl.key.password", Password,
        "The password of the private key, if it has one of its own."
        .per_listener();
    SSL_KEYSTORE_KEY: String = "ssl.keystore.key", Password,
        "The private key as PEM text, in place of a key store."
        .per_listener();
    SSL_KEYSTORE_CHAIN: String = "ssl.keystore.certificate.chain", Password,
        "The certificate chain for ssl.keystore.key, as PEM text."
        .per_listener();
    SSL_TRUSTSTORE_TYPE: String = "ssl.truststore.type", Text,
        "JKS, PKCS12 or PEM. A file's format is recognised by its content."
        .default("JKS")
        .per_listener();
    SSL_TRUSTSTORE_LOCATION: String = "ssl.truststore.location", Text,
        "The file with the certificates that are trusted. It is read again when it changes. \
         Without a trust store, servers are checked against the system's authorities."
        .per_listener();
    SSL_TRUSTSTORE_PASSWORD: String = "ssl.truststore.password", Password,
        "The password of a JKS or PKCS12 trust store."
        .per_listener();
    SSL_TRUSTSTORE_CERTIFICATES: String = "ssl.truststore.certificates", Password,
        "The trusted certificates as PEM text, in place of a trust store."
        .per_listener();
    SSL_CLIENT_AUTH: String = "ssl.client.auth", Text,
        "Whether a client's certificate is required, requested or none. SASL_SSL listeners and \
         the http.listener obey only the form with their own prefix."
        .default("none")
        .per_listener();
    SSL_PRINCIPAL_RULES: String = "ssl.principal.mapping.rules", Text,
        "Turns a certificate's subject into a user's name. The first rule that matches counts."
        .default("DEFAULT")
        .per_listener();
    SSL_ENABLED_PROTOCOLS: Vec<String> = "ssl.enabled.protocols", List,
        "The versions of TLS that may be used. Those before TLSv1.2 never are."
        .default("TLSv1.2,TLSv1.3")
        .per_listener();
    SSL_PROTOCOL: String = "ssl.protocol", Text,
        "The newest version of TLS that the node's outgoing connections offer."
        .default("TLSv1.3")
        .per_listener();
    SSL_CIPHER_SUITES: Vec<String> = "ssl.cipher.suites", List,
        "The cipher suites that may be used, under Java's names. Without it, all that Highwater \
         has: AES-GCM and ChaCha20, with forward secrecy."
        .per_listener();
    SSL_ALLOW_DN_CHANGES: bool = "ssl.allow.dn.changes", Boolean,
        "Whether a key store that changes while the node runs may have another subject."
        .default("false")
        .per_listener();
    SSL_ALLOW_SAN_CHANGES: bool = "ssl.allow.san.changes", Boolean,
        "Whether a key store that changes while the node runs may leave out a host."
        .default("false")
        .per_listener();
    SSL_IDENTIFICATION: String = "ssl.endpoint.identification.algorithm", Choice(&["https", ""]),
        "With https, the node checks that another node's certificate names the host that it \
         connected to. An empty value turns that off."
        .default("https")
        .per_listener();

    // SASL. The values are checked by the listeners and connections that use them.
    SASL_MECHANISMS: Vec<String> = "sasl.enabled.mechanisms", List,
        "The logins that a SASL listener takes: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and \
         OAUTHBEARER. Required on such a listener. GSSAPI is refused."
        .per_listener();
    SASL_TO_BROKERS: String = "sasl.mechanism.inter.broker.protocol", Text,
        "The mechanism with which the node logs in to brokers.";
    SASL_TO_CONTROLLERS: String = "sasl.mechanism.controller.protocol", Text,
        "The mechanism with which the node logs in to controllers.";
    SASL_JAAS: String = "sasl.jaas.config", Password,
        "A login module, with the node's own login and PLAIN's accounts. It counts only after the \
         names of a listener and a mechanism, as in listener.name.inside.plain.sasl.jaas.config."
        .per_listener();
    JAAS_FILE: String = "java.security.auth.login.config", Text,
        "A JAAS file, for the mechanisms that have no sasl.jaas.config. The Java property of this \
         name in KAFKA_OPTS sets it too. Not a Kafka setting.";
    SASL_SCRAM_USERS: String = "sasl.scram.users", Password,
        "SCRAM users that the node knows without the metadata, such as the first admin and the \
         nodes, each written SCRAM-SHA-512=[name=NAME,password=PASSWORD]. Not a Kafka setting.";
    LOGIN_LIFETIME_MAX: Duration = "connections.max.reauth.ms", Long(0),
        "How long a login lasts before the client must renew it. With 0, only a token's expiry \
         ends one."
        .default("0")
        .per_listener();
    LOGIN_FAILURE_DELAY: Duration = "connection.failed.authentication.delay.ms", Int(0),
        "How long the answer to a failed login is held back."
        .default("100")
        .per_listener();
    LOGIN_MESSAGE_BYTES_MAX: usize = "sasl.server.max.receive.size", Int(1),
        "The largest message before a login. Only one that carries a token may be over 16 KiB."
        .default("524288")
        .per_listener();
    OAUTH_KEYS_URL: String = "sasl.oauthbearer.jwks.endpoint.url", Text,
        "The https, http or file URL of the keys that sign tokens. Required for OAUTHBEARER."
        .per_listener();
    OAUTH_KEYS_AGE_MAX: Duration = "sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(0),
        "How old those keys may be before a login has them read again."
        .default("3600000")
        .per_listener();
    OAUTH_ISSUER: String = "sasl.oauthbearer.expected.issuer", Text,
        "The issuer that a token must name. Required for OAUTHBEARER."
        .per_listener();
    OAUTH_AUDIENCES: Vec<String> = "sasl.oauthbearer.expected.audience", List,
        "The audiences of which a token must name one. Required for OAUTHBEARER."
        .per_listener();
    OAUTH_SUBJECT_CLAIM: String = "sasl.oauthbearer.sub.claim.name", Text,
        "The claim that holds the user's name."
        .default("sub")
        .per_listener();
    OAUTH_CLOCK_SKEW: i32 = "sasl.oauthbearer.clock.skew.seconds", Int(0),
        "How far the issuer's clock may differ from the node's."
        .default("30")
        .per_listener();
    OAUTH_TOKEN_URL: String = "sasl.oauthbearer.token.endpoint.url", Text,
        "Where the node gets a token of its own: an https or http endpoint, or a file that holds it."
        .per_listener();
    OAUTH_CLIENT_ID: String = "sasl.oauthbearer.client.credentials.client.id", Text,
        "The node's id at that endpoint, in place of the login module's clientId."
        .per_listener();
    OAUTH_CLIENT_SECRET: String = "sasl.oauthbearer.client.credentials.client.secret", Password,
        "The node's secret at that endpoint, in place of the login module's clientSecret."
        .per_listener();
    OAUTH_SCOPE: String = "sasl.oauthbearer.scope", Text,
        "The scope that the node asks for, in place of the login module's scope."
        .per_listener();
    OAUTH_URL_ENCODE: bool = "sasl.oauthbearer.header.urlencode", Boolean,
        "Whether the id and the secret are URL-encoded for that endpoint."
        .default("false")
        .per_listener();
    SASL_SERVER_HANDLER: String = "sasl.server.callback.handler.class", Text,
        "Kafka's OAuthBearerValidatorCallbackHandler is accepted, and not needed. With a class of \
         your own, a SASL listener does not start."
        .per_listener();
    SASL_LOGIN_HANDLER: String = "sasl.login.callback.handler.class", Text,
        "Kafka's OAuthBearerLoginCallbackHandler is accepted, and not needed. With any other class, \
         a node that has to log in does not start."
        .per_listener();
    OAUTH_VALIDATOR: String = "sasl.oauthbearer.jwt.validator.class", Text,
        "Kafka's own classes are accepted. With any other, a SASL listener does not start."
        .per_listener();
    OAUTH_RETRIEVER: String = "sasl.oauthbearer.jwt.retriever.class", Text,
        "Kafka's classes for client credentials and for files are accepted. With any other, a node \
         that has to log in does not start."
        .per_listener();
    SASL_CLIENT_HANDLER: String = "sasl.client.callback.handler.class", Text,
        "If it is set, a node that has to log in does not start."
        .per_listener();
    SASL_LOGIN_CLASS: String = "sasl.login.class", Text,
        "If it is set, a node that has to log in does not start."
        .per_listener();
}
