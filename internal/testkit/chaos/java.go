package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// The values of the option -client.
const (
	goClient   = "go"
	javaClient = "java"
)

const (
	// nested is the way of a Java order whose sale has nested transactions.
	nested = "nested"
	// socketTimeout limits JDBC's wait for an answer. Java cannot cancel a statement on a dead connection in another way.
	socketTimeout = 10 * time.Second
)

//go:embed java.properties
var javaProperties []byte

// javaRoles starts the shop and the groups in java/src/test/java/chaos.
type javaRoles struct {
	classPath, properties string
	// archive has the classes that a start loads, already parsed and verified.
	archive string
}

// newJavaRoles takes the directory into which Maven has built the starter, and the directory of the run.
func newJavaRoles(target, dir string) (*javaRoles, error) {
	jars, err := os.ReadFile(filepath.Join(target, "classpath"))
	if err != nil {
		return nil, fmt.Errorf(`the Java roles are not built: %w; run "make chaos CLIENT=java"`, err)
	}
	j := &javaRoles{
		classPath:  filepath.Join(target, "*") + string(os.PathListSeparator) + string(jars),
		properties: filepath.Join(dir, "java.properties"),
		archive:    filepath.Join(dir, "classes.jsa"),
	}
	return j, os.WriteFile(j.properties, javaProperties, 0o600)
}

// train writes the archive, from a process that exits before it does any work. Without the archive, a killed
// replica would need so much CPU time to start that it would hold up all others.
func (j *javaRoles) train(r role) error {
	if out, err := j.java(r, "-XX:ArchiveClassesAtExit="+j.archive, "-Dspring.context.exit=onRefresh").CombinedOutput(); err != nil {
		return fmt.Errorf("start a Java role: %w\n%s", err, out)
	}
	return nil
}

// command returns the process of a role.
func (j *javaRoles) command(r role) *exec.Cmd { return j.java(r, "-XX:SharedArchiveFile="+j.archive) }

func (j *javaRoles) java(r role, options ...string) *exec.Cmd {
	properties := dataSource(r)
	properties["spring.config.location"] = "file:" + j.properties
	properties["spring.rabbitmq.addresses"] = r.BrokerURL
	properties["backstop.resend-token"] = r.Token
	properties["role"] = map[string]any{
		"name": r.Role, "life": r.Life, "seed": int64(r.Seed), "rate": r.Rate, "sql-sends": !r.NoSQLSends,
	}
	switch {
	case r.Role == shopRole:
		properties["spring.profiles.active"] = shopRole
	case r.NoInbox:
		properties["spring.profiles.active"] = "no-inbox"
	default:
		properties["spring.profiles.active"] = "inbox"
	}
	text, _ := json.Marshal(properties) // strings and numbers cannot fail
	cmd := exec.Command("java", append(options, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms128m", "-Xmx256m",
		"-Dspring.backgroundpreinitializer.ignore=true", "-Duser.timezone=UTC", "-cp", j.classPath, "chaos.Main")...)
	cmd.Env = []string{"SPRING_APPLICATION_JSON=" + string(text)}
	return cmd
}

// dataSource returns the properties for the business database, with the same session settings as [openBusiness].
func dataSource(r role) map[string]any {
	u, _ := url.Parse(r.DatabaseURL) // a link has parsed it before
	password, _ := u.User.Password()
	address := "jdbc:postgresql://" + u.Host + u.Path
	timeout := int64(socketTimeout.Seconds())
	limitIdle := fmt.Sprint("SET idle_in_transaction_session_timeout = ", saleTimeout.Milliseconds())
	if u.Scheme == onMySQL {
		address = "jdbc:mysql://" + u.Host + u.Path +
			"?sslMode=DISABLED&allowPublicKeyRetrieval=true&connectionTimeZone=%2B00:00&forceConnectionTimeZoneToSession=true"
		timeout = socketTimeout.Milliseconds()
		limitIdle = fmt.Sprint("SET wait_timeout = ", saleTimeout.Seconds())
	}
	properties := map[string]any{
		"spring.datasource.url": address, "spring.datasource.username": u.User.Username(), "spring.datasource.password": password,
		"role.socket-timeout": timeout, "role.mysql": u.Scheme == onMySQL,
	}
	if r.Role == shopRole {
		properties["spring.datasource.hikari.connection-init-sql"] = limitIdle
	}
	return properties
}
