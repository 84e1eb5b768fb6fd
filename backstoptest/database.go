package backstoptest

import (
	"cmp"
	"database/sql"
	"database/sql/driver"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/backstopmq/backstop/consumer"
	imsgdb "github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/msgdb/pgurl"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/upstream"
)

func (s *System) openDatabases() {
	s.t.Helper()
	s.MessageDB = msgdb.Config{URL: s.cfg.DatabaseURL, Schema: "test_" + s.id + "_backstop"}
	var err error
	s.db, err = imsgdb.Open(s.MessageDB)
	s.must(err)

	schema := "test_" + s.id
	connector := s.postgresSchema(schema)
	s.dropAtEnd(connector, `DROP SCHEMA IF EXISTS `+schema+`, `+s.MessageDB.Schema+` CASCADE`)
	if s.cfg.MySQL {
		connector = s.mysqlDatabase(schema)
	} else {
		s.must(execOnce(connector, `CREATE SCHEMA `+schema))
	}
	s.DB = sql.OpenDB(connector)
	s.DB.SetMaxOpenConns(24)
	s.DB.SetMaxIdleConns(8)
	s.t.Cleanup(func() { _, _ = s.DB.Close(), s.db.Close() })

	s.must(s.db.Migrate(s.t.Context()))
	s.must(upstream.Migrate(s.t.Context(), s.DB))
	s.must(consumer.Migrate(s.t.Context(), s.DB))
}

// postgresSchema sets DatabaseURL, and returns its connector.
func (s *System) postgresSchema(schema string) driver.Connector {
	s.t.Helper()
	separator := "?"
	if strings.Contains(s.cfg.DatabaseURL, "?") {
		separator = "&"
	}
	s.DatabaseURL = strings.TrimSpace(s.cfg.DatabaseURL) + separator + "search_path=" + schema
	target, err := pgurl.Parse(s.DatabaseURL, os.Getenv)
	s.must(err)
	for name, value := range target.Settings {
		target.ConnParams[name] = value
	}
	target.ConnParams["search_path"] = schema
	return pgdriver.NewConnector(pgdriver.WithConfig(&target.Config))
}

// mysqlDatabase creates a database, sets DatabaseURL, and returns its connector.
func (s *System) mysqlDatabase(name string) driver.Connector {
	s.t.Helper()
	dsn := cmp.Or(s.cfg.MySQLDSN, os.Getenv("BACKSTOP_MYSQL_DSN"))
	if dsn == "" {
		s.t.Fatal(`BACKSTOP_MYSQL_DSN is not set; run the tests as "backstop dev --mysql -- go test ./..."`)
	}
	cfg, err := mysql.ParseDSN(dsn)
	s.must(err)
	server, err := mysql.NewConnector(cfg)
	s.must(err)
	s.must(execOnce(server, `CREATE DATABASE `+name+` CHARACTER SET utf8mb4`))
	s.dropAtEnd(server, `DROP DATABASE IF EXISTS `+name)

	cfg.DBName = name
	s.DatabaseURL = cfg.FormatDSN()
	connector, err := mysql.NewConnector(cfg)
	s.must(err)
	return connector
}

func (s *System) dropAtEnd(connector driver.Connector, statement string) {
	s.t.Cleanup(func() {
		if err := execOnce(connector, statement); err != nil {
			s.t.Logf("backstoptest: could not run %q: %v", statement, err)
		}
	})
}

// execOnce uses a new connection, because the test may have restarted the server.
func execOnce(connector driver.Connector, statement string) error {
	db := sql.OpenDB(connector)
	defer db.Close()
	_, err := db.Exec(statement)
	return err
}
