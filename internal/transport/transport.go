// Package transport is what the packages below it, and a device, need of a
// qp.QP beyond its public Config.
//
// RC, UC and UD are package qp. Any other transport is a package here that
// implements pump.Transport around one or more RC QPs of its own, which it
// adapts through their queues and their [Options].
package transport

import (
	"gsiw/mr"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Options adapt a qp.QP. The zero value is the specification's.
type Options struct {
	// MaxDatagram lets a datagram be longer than the port's MTU, up to so many bytes.
	MaxDatagram int
	// DropsLongDatagrams keeps a receive that is too short for a datagram, where
	// otherwise it fails. One from an SRQ fails with REM_INV_REQ_ERR.
	DropsLongDatagrams bool

	// MSS, if not nil, is asked as an iWARP QP connects. Each FPDU must fit a TCP segment of that size.
	MSS func() int

	// Service is that of an RC QP's packets.
	Service rocev2.Service
	// Admit, if not nil, sees each request packet that an RC QP is about to carry
	// out. It returns the domain of the packet's keys, or why it is an invalid request.
	Admit func(*rocev2.Packet) (*mr.PD, *verbs.Failure)
}

// Host is the part of a qp.Host that gives the options. qp.New asks once.
type Host interface{ Options() Options }
