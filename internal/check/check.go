// Package check finds the bugs that pass on a kind device and bite on a real NIC.
package check
