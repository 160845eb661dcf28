"""The measurements that rebalance.py and flow_control.py run."""
