package cli

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/backstopmq/backstop/internal/bizdb"
	"github.com/backstopmq/backstop/internal/msgdb/pgurl"
	"github.com/backstopmq/backstop/internal/msgdb/pool"
)

const envBusinessDatabaseURL = "BACKSTOP_BUSINESS_DATABASE_URL"

// mysqlAddress matches a URL, or a DSN of go-sql-driver/mysql.
var mysqlAddress = regexp.MustCompile(`(?i)^(mysql|mariadb)://|(^|@)(tcp|unix)\(`)

// openOutbox connects to the business database, and checks that it has the outbox table.
func (c *call) openOutbox(ctx context.Context) (*sql.DB, error) {
	address, source := strings.TrimSpace(c.Getenv(envBusinessDatabaseURL)), envBusinessDatabaseURL
	if given := strings.TrimSpace(c.flags.String("database")); given != "" {
		if hasPassword(given) {
			return nil, usagef("--database contains a password, which is visible in the process list; put the URL in %s", source)
		}
		address, source = given, "--database"
	}
	if address == "" {
		return nil, fmt.Errorf("%s is not set; set it or --database to the URL of the sending service's own database, "+
			"such as postgres://USER:PASSWORD@127.0.0.1:5432/DATABASE?sslmode=disable "+
			"or mysql://USER:PASSWORD@127.0.0.1:3306/DATABASE", source)
	}
	open, find := pool.OpenSQL, c.findOutbox
	if mysqlAddress.MatchString(address) {
		open, find = openMySQL, findMySQLOutbox
	}
	db, err := open(address)
	if err != nil {
		return nil, fmt.Errorf("check %s: %w", source, err)
	}
	if err := find(ctx, db); err != nil {
		return nil, errors.Join(fmt.Errorf("check %s: %w", source, err), db.Close())
	}
	return db, nil
}

func hasPassword(address string) bool {
	if !mysqlAddress.MatchString(address) {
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
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func findMySQLOutbox(ctx context.Context, db *sql.DB) error {
	if found, err := bizdb.Outbox.Exists(ctx, db); err != nil || found {
		return err
	}
	return fmt.Errorf(`this database has no table %s; name the sending service's own database in the address, `+
		`or create the table with the SQL that "backstop schema --dialect mysql" prints`, bizdb.Outbox.Name)
}

// findOutbox explains a missing table. One database may hold both the outbox and the message DB, so the message DB's
// tables matter only if the outbox is missing.
func (c *call) findOutbox(ctx context.Context, db *sql.DB) error {
	var (
		found, messageDB bool
		otherSchema      string
	)
	err := db.QueryRowContext(ctx, `
		SELECT to_regclass($1) IS NOT NULL,
			EXISTS (SELECT FROM pg_tables WHERE schemaname = $2 AND tablename = 'case_events'),
			coalesce((SELECT min(schemaname::text) FROM pg_tables WHERE tablename = $1), '')`,
		bizdb.Outbox.Name, c.databaseSchema()).Scan(&found, &messageDB, &otherSchema)
	if err != nil || found {
		return err
	}
	problem := "this database has no table " + bizdb.Outbox.Name
	remedy := "use the URL of the sending service's own database"
	if messageDB {
		problem = "this is the message DB, and it has no table " + bizdb.Outbox.Name
	} else {
		remedy += `, or create the table with the SQL that "backstop schema" prints`
	}
	if otherSchema != "" {
		problem += " on its search path"
		remedy += fmt.Sprintf("; for the table in schema %q, add that schema to the URL as search_path", otherSchema)
	}
	return fmt.Errorf("%s; %s", problem, remedy)
}
