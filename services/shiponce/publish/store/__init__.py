"""All of the service's SQL. Every write is one autocommit statement, so a frozen replica leaves no transaction open."""
