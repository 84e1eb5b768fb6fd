package outage

import (
	"errors"
	"reflect"
	"slices"
	"strings"
)

// MySQL returns the number and the SQLSTATE of an error from go-sql-driver/mysql. For any other error the number is 0.
func MySQL(err error) (number int, state string) {
	// The driver's error has them only as fields, and importing the driver would link it into every program.
	anyError(err, func(err error) bool {
		fields := reflect.Indirect(reflect.ValueOf(err))
		if fields.Kind() != reflect.Struct || fields.Type().Name() != "MySQLError" {
			return false
		}
		n, s := fields.FieldByName("Number"), fields.FieldByName("SQLState")
		if n.Kind() != reflect.Uint16 || s.Kind() != reflect.Array {
			return false
		}
		code, _ := reflect.TypeAssert[[5]byte](s)
		number, state = int(n.Uint()), string(code[:])
		return true
	})
	return number, state
}

// anyError reports whether match is true for err or for an error that it wraps.
func anyError(err error, match func(error) bool) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if match(err) {
			return true
		}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			return slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return anyError(err, match) })
		}
	}
	return false
}

func mysqlReadOnly(err error) bool {
	switch number, _ := MySQL(err); number {
	case 1290: // an option prevents the statement; the message names the option in any language
		return strings.Contains(err.Error(), "read-only")
	case 1792, 1836: // a read-only transaction, and a read-only engine
		return true
	}
	return false
}

func mysqlFull(err error) bool {
	number, _ := MySQL(err)
	return number == 1021 || number == 1114 // the disk, and the table
}

func mysqlUnavailable(err error) bool {
	switch number, state := MySQL(err); number {
	case 0: // the driver's error for a connection that was cut
		return anyError(err, func(err error) bool { return err.Error() == "invalid connection" })
	case 1203, 1226: // the user has too many connections
		return true
	case 1205, 1969, 3024: // a lock or a statement timed out
		return true
	case 1317, 1927, 4031: // the query or the connection was killed
		return true
	case 1153: // the request is larger than max_allowed_packet
		return false
	default: // the class of connection exceptions, which includes a shutdown
		return strings.HasPrefix(state, "08")
	}
}
