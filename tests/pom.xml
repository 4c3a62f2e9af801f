<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: it names Apache Kafka, whose broker, tools, clients, Streams and Connect the tests run. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>highwater</groupId>
  <artifactId>kafka-class-path</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <kafka.version>4.4.0</kafka.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <!-- The smallest logging back end: it starts faster than Log4j and takes its level from a flag. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>

  <profiles>
    <!-- A class path of its own, in the newest release of which the file connector resolves. -->
    <profile>
      <id>connect</id>
      <properties>
        <kafka.version>4.3.1</kafka.version>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-runtime</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-file</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-mirror</artifactId>
          <version>${kafka.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
