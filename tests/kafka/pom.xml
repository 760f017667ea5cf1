<!-- The jars of the broker that the tests start. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakehouse-assets</groupId>
  <artifactId>test-broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.0</version>
    </dependency>
  </dependencies>
</project>
