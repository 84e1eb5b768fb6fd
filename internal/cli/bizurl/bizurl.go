// Package bizurl opens a business database from its address: a PostgreSQL URL, or a MySQL URL or DSN.
package bizurl

import (
	"database/sql"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/internal/msgdb/pgurl"
	"github.com/backstopmq/backstop/internal/msgdb/pool"
)

// mysqlAddress matches a URL, or a DSN of go-sql-driver/mysql.
var mysqlAddress = regexp.MustCompile(`(?i)^(mysql|mariadb)://|(^|@)(tcp|unix)\(`)

// IsMySQL reports whether address is for MySQL or MariaDB.
func IsMySQL(address string) bool { return mysqlAddress.MatchString(address) }

// Open returns a pool that connects when it is first used. Its errors never quote the password.
func Open(address string) (*sql.DB, error) {
	if IsMySQL(address) {
		return openMySQL(address)
	}
	return pool.OpenSQL(address)
}

// HasPassword reports whether address contains a password.
func HasPassword(address string) bool {
	if !IsMySQL(address) {
		return pgurl.HasPassword(address)
	}
	cfg, err := parseMySQL(address)
	return err == nil && cfg.Passwd != ""
}

// parseMySQL's errors do not quote the address, which may have a password.
func parseMySQL(address string) (*mysql.Config, error) {
	invalid := errors.New("the MySQL address is not valid; write mysql://USER:PASSWORD@HOST:3306/DATABASE, with special " +
		"characters percent-encoded, or USER:PASSWORD@tcp(HOST:3306)/DATABASE")
	var user *url.Userinfo
	if scheme, _, _ := strings.Cut(strings.ToLower(address), "://"); scheme == "mysql" || scheme == "mariadb" {
		u, err := url.Parse(address)
		if err != nil {
			return nil, invalid
		}
		address, user = "tcp("+u.Host+")"+u.EscapedPath()+"?"+u.RawQuery, u.User
	}
	cfg, err := mysql.ParseDSN(address)
	if err != nil {
		return nil, invalid
	}
	if user != nil {
		cfg.User = user.Username()
		cfg.Passwd, _ = user.Password()
	}
	return cfg, nil
}

func openMySQL(address string) (*sql.DB, error) {
	cfg, err := parseMySQL(address)
	if err != nil {
		return nil, err
	}
	cfg.Logger = &mysql.NopLogger{} // the driver would repeat its errors on stderr
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
