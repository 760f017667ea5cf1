<!-- Delta's jars, for the Spark that the tests and benchmarks compare with. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakehouse-assets</groupId>
  <artifactId>test-delta-spark</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-spark_4.2_2.13</artifactId>
      <version>4.4.1</version>
    </dependency>
  </dependencies>
</project>
