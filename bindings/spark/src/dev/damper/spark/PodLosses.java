package dev.damper.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcTimeout;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.RemoveExecutor;
import scala.concurrent.Future;
import scala.reflect.ClassTag;

/**
 * Stands between Spark's Kubernetes backend and its endpoint, and diverts the message that a pod
 * has ended to {@link Losses}. Spark blames the tasks for any pod that failed, also an evicted one,
 * and has no hook for another opinion.
 */
@SuppressWarnings("serial") // it never leaves the driver
final class PodLosses extends RpcEndpointRef {
  private final RpcEndpointRef endpoint;
  private final Driver driver;
  private final Losses losses;

  PodLosses(SparkConf conf, RpcEndpointRef endpoint, Driver driver, Losses losses) {
    super(conf);
    this.endpoint = endpoint;
    this.driver = driver;
    this.losses = losses;
  }

  @Override
  public void send(Object message) {
    if (message instanceof RemoveExecutor) {
      RemoveExecutor removal = (RemoveExecutor) message;
      if (removal.reason() instanceof ExecutorExited && driver.awaitsReason(removal.executorId())) {
        losses.add(removal.executorId(), removal.reason());
        return;
      }
    }
    endpoint.send(message);
  }

  @Override
  public <T> Future<T> ask(Object message, RpcTimeout timeout, ClassTag<T> answer) {
    return endpoint.ask(message, timeout, answer);
  }

  @Override
  public RpcAddress address() {
    return endpoint.address();
  }

  @Override
  public String name() {
    return endpoint.name();
  }
}
