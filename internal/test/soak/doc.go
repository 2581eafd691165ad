// Package soak has only a test, which runs replicas of a client on Docker and PostgreSQL, and upsets them.
package soak
