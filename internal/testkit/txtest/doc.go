// Package txtest tests sending and handling in a transaction, with every pair of business database and driver.
package txtest
