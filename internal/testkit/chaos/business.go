package main

import (
	"context"
	"database/sql"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
)

// The values of the option -db.
const (
	onPostgres = "postgres"
	onMySQL    = "mysql"
)

// The groups' tables have no unique key on the order, so an order handled twice is visible as two rows.
func tables() []string {
	statements := []string{
		`CREATE TABLE orders (id varchar(50) PRIMARY KEY, at timestamptz NOT NULL, way varchar(50) NOT NULL,
			not_before timestamptz, trouble varchar(50) NOT NULL, driver varchar(50) NOT NULL DEFAULT '')`,
		`CREATE TABLE rollbacks (id varchar(50) NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp())`,
	}
	for _, group := range everyGroup() {
		statements = append(statements, `CREATE TABLE `+group+` (order_id varchar(50) NOT NULL,
			at timestamptz NOT NULL DEFAULT clock_timestamp(), attempt integer NOT NULL, replica varchar(50) NOT NULL)`,
			`CREATE INDEX `+group+`_order ON `+group+` (order_id)`)
	}
	statements = append(statements, `ALTER TABLE partner ADD webhook_id varchar(100) UNIQUE`)
	return append(statements, orderingTables...)
}

// businessDB is the database of the shop and the groups.
type businessDB struct {
	*sql.DB
	mysql bool
	// url is the address that pgx connects to, with the session's settings. It is empty on MySQL.
	url string
}

// mysqlURL turns a DSN into a URL, in which a link can replace the host.
func mysqlURL(dsn string) (string, error) {
	cfg, err := mysql.ParseDSN(dsn)
	if err != nil {
		return "", err
	}
	u := url.URL{Scheme: onMySQL, User: url.UserPassword(cfg.User, cfg.Passwd), Host: cfg.Addr, Path: cfg.DBName}
	return u.String(), nil
}

// openBusiness opens a pool. Unless idle is 0, the server ends a transaction that runs no statement for that long.
func openBusiness(address string, idle time.Duration) (businessDB, error) {
	u, err := url.Parse(address)
	if err != nil {
		return businessDB{}, err
	}
	if u.Scheme != onMySQL {
		address += "&idle_in_transaction_session_timeout=" + strconv.FormatInt(idle.Milliseconds(), 10)
		db, err := sql.Open("pgx", address)
		return businessDB{DB: db, url: address}, err
	}
	dsn := u.User.String() + "@tcp(" + u.Host + ")" + u.Path + "?parseTime=true&time_zone=%27%2B00%3A00%27"
	if idle > 0 {
		// The driver ignores the context during a COMMIT, so a transaction that the shop commits itself needs readTimeout.
		dsn += "&wait_timeout=" + strconv.Itoa(int(idle.Seconds())) + "&readTimeout=" + (2 * idle).String()
	}
	db, err := sql.Open(onMySQL, dsn)
	return businessDB{DB: db, mysql: true}, err
}

var mysqlWords = strings.NewReplacer("timestamptz", "datetime(6)", "clock_timestamp()", "now(6)", "now()", "now(6)")

// words translates a statement that has PostgreSQL's words.
func (db businessDB) words(query string) string {
	if db.mysql {
		return mysqlWords.Replace(query)
	}
	return query
}

// sql translates a statement that has PostgreSQL's words and MySQL's placeholders.
func (db businessDB) sql(query string) string {
	query = db.words(query)
	for n := 1; !db.mysql && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

func (db businessDB) each(ctx context.Context, query string, args []any, read func(*sql.Rows) error) error {
	return each(ctx, db.DB, db.sql(query), args, read)
}

// repeated returns n copies of text, separated by commas.
func repeated(text string, n int) string { return text + strings.Repeat(", "+text, n-1) }
